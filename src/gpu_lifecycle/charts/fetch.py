"""This module finds an add-on's chart on disk, and first fetches it if it is in a repository or registry."""

import hashlib
import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.charts.helm import run_helm
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.settings import AddonSettings, RepositorySettings
from gpu_lifecycle.toolchain.locate import cache_root

LOOPBACK = ("oci://127.0.0.1:", "oci://localhost:")


@dataclass(frozen=True)
class _Remote:
    reference: str
    repo: str
    version: str

    def __str__(self) -> str:
        return f"{self.reference} {self.version}" + (f" from {public_address(self.repo)}" if self.repo else "")


def public_address(url: str) -> str:
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}"


def locate_chart(entry: Entry, settings: AddonSettings, root: Path, repositories: Sequence[RepositorySettings]) -> Path:
    if not settings.is_local_chart:
        return _fetched(_remotes(entry, settings), settings.digest, repositories, root)
    chart = root / Path(settings.chart or "").expanduser()
    if not chart.exists():
        raise ConfigError(
            f"addons.{entry.name}.chart: there is no chart at {chart}. Paths are relative to the project "
            "folder; for a chart in a repository, set `repo` and `version`."
        )
    if settings.digest and chart.is_dir():
        raise ConfigError(f"addons.{entry.name}.digest: a folder has no digest. Remove it, or name an archive.")
    _require_digest(chart, settings.digest, str(chart))
    return chart


def published_version(entry: Entry, settings: AddonSettings) -> str:
    """Spell the version as the catalog knows the publisher does, or else as it was given."""
    given = settings.version or ""
    return entry.chart.version_prefix + given.removeprefix("v") if entry.chart.repo else given


def _remotes(entry: Entry, settings: AddonSettings) -> list[_Remote]:
    """List the places that may have the chart, the preferred one first."""
    version = published_version(entry, settings)
    name = settings.chart or entry.chart.name
    if "://" in name:
        return [_Remote(name, "", version)]
    repos = [settings.repo.rstrip("/")] if settings.repo else _vendors_repos(entry, version)
    return [
        _Remote(f"{repo}/{name}", "", version) if repo.startswith("oci://") else _Remote(name, repo, version)
        for repo in repos
    ]


def _vendors_repos(entry: Entry, version: str) -> list[str]:
    if not entry.chart.former_repo:
        return [entry.chart.repo]
    is_in_both = Version(re.split("[-+]", version)[0]) >= Version(entry.chart.repo_since)
    return [entry.chart.repo, entry.chart.former_repo] if is_in_both else [entry.chart.former_repo]


def access_to(address: str, repositories: Sequence[RepositorySettings]) -> RepositorySettings | None:
    """Find the longest matching `repositories` entry. Whole segments must match, or a look-alike gets the login."""
    matching = [each for each in repositories if f"{address}/".startswith(each.url.rstrip("/") + "/")]
    return max(matching, key=lambda each: len(each.url), default=None)


def authority_of(access: RepositorySettings | None, root: Path) -> str:
    """Return the path of a repository's CA file, or ""."""
    authority = str(root / Path(access.ca_file).expanduser()) if access and access.ca_file else ""
    if authority and not Path(authority).is_file():
        raise ConfigError(
            f"repositories: there is no CA file at {authority}. Paths are relative to the project folder."
        )
    return authority


def _fetched(
    remotes: Sequence[_Remote], digest: str | None, repositories: Sequence[RepositorySettings], root: Path
) -> Path:
    """Take the first that works, as a site's cache, firewall or pinned digest may fit only a vendor's former one."""
    failures = []
    for remote in sorted(remotes, key=lambda each: not _cache_file(each, digest).exists()):
        try:
            return _cached(remote, digest, repositories, root)
        except ConfigError as error:
            failures.append(str(error))
    raise ConfigError("\n".join(failures))


def _cache_file(remote: _Remote, digest: str | None) -> Path:
    key = hashlib.sha256(f"{remote.repo} {remote.reference} {remote.version} {digest}".encode()).hexdigest()
    return cache_root() / "charts" / f"{key[:32]}.tgz"


def _cached(remote: _Remote, digest: str | None, repositories: Sequence[RepositorySettings], root: Path) -> Path:
    cached = _cache_file(remote, digest)
    if not cached.exists():
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            say(f"fetching chart {remote}")
            archive = _pull(remote, access_to(remote.repo or remote.reference, repositories), root, Path(scratch))
            _require_digest(archive, digest, f"Chart {remote}")
            archive.replace(cached)
    _require_digest(cached, digest, f"The cached chart {cached}")
    return cached


def _pull(remote: _Remote, access: RepositorySettings | None, root: Path, folder: Path) -> Path:
    failure = f"Could not fetch chart {remote}"
    advice = "Check the version, the address and `repositories`, or name a local copy with `chart`."
    authority = authority_of(access, root)
    options, reference = [f"--ca-file={authority}"] if authority else [], remote.reference
    options += ["--plain-http"] if reference.startswith(LOOPBACK) and not authority else []
    # A login goes by a file in this private folder, as arguments are public.
    logins = folder / "logins.json"
    if not access or not access.username:
        options += [f"--repo={remote.repo}"] if remote.repo else []
    elif reference.startswith("oci://"):
        logins.write_text(json.dumps(access.docker_config(reference.split("/")[2])))
        options.append(f"--registry-config={logins}")
    else:
        login = {"username": access.username, "password": access.password, "caFile": authority}
        repository = {"name": "private", "url": remote.repo or access.url, **login}
        logins.write_text(json.dumps({"repositories": [repository]}))
        private = [f"--repository-config={logins}", f"--repository-cache={folder / 'index'}"]
        run_helm(["repo", "update", *private], failure, advice)
        options, reference = [*options, *private], f"private/{reference}" if remote.repo else reference
    arguments = ["pull", f"--version={remote.version}", f"--destination={folder / 'chart'}", *options, "--", reference]
    (folder / "chart").mkdir()
    run_helm(arguments, failure, advice)
    return next((folder / "chart").iterdir())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _require_digest(archive: Path, digest: str | None, name: str) -> None:
    if digest and (actual := file_digest(archive)) != digest.removeprefix("sha256:").lower():
        raise ConfigError(
            f"{name} has the digest sha256:{actual}, not the pinned {digest}. Find out why the archive changed before "
            "you update `digest`."
        )
