"""This module lists the versions of a chart that a folder, a chart repository or an OCI registry has.

Helm is not asked: it has no command that lists a registry's tags, and its version ranges pass over those with a `v`.
"""

import json
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urljoin

import yaml

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.charts.fetch import LOOPBACK, access_to, authority_of, public_address
from gpu_lifecycle.charts.web import Site
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.settings import AddonSettings, RepositorySettings
from gpu_lifecycle.model.yamlfile import MAX_DEPTH, parse_mapping, read_mapping

_LARGEST_METADATA = 2**20
_NEXT_PAGE = re.compile(r'<([^>]+)>\s*;[^,]*rel="?next')


def source_of(entry: Entry, settings: AddonSettings, root: Path, mirror: str = "") -> tuple[str, str]:
    """Return the folder or address that has an add-on's chart, and the chart's name there."""
    if settings.is_local_chart:
        path = root / Path(settings.chart or "").expanduser()
        name, _ = _identity(path)
        place = "" if path.is_dir() else str(path.parent)
    elif "://" in (settings.chart or ""):
        place, _, name = (settings.chart or "").rstrip("/").rpartition("/")
        if not place.startswith("oci://"):
            place, name = "", entry.chart.name
    else:
        place = "" if settings.manifests else settings.repo or entry.chart.repo
        name = settings.chart or entry.chart.name
    if mirror:
        place = mirror if "://" in mirror else str(root / Path(mirror).expanduser())
    if not place:
        raise ConfigError(
            "Its source is not a chart repository, so no other versions can be listed. Name one with --mirror."
        )
    return place.rstrip("/"), name


def local_version(settings: AddonSettings, root: Path) -> str:
    return _identity(root / Path(settings.chart or "").expanduser())[1]


def list_versions(
    place: str, name: str, root: Path, repositories: Sequence[RepositorySettings]
) -> dict[str, AddonSettings]:
    """Return each version, with the settings that select it. Raise ConfigError unless the list is whole."""
    if "://" not in place:
        return {version: AddonSettings(chart=str(path)) for version, path in _archives(Path(place), name)}
    is_registry = place.startswith("oci://")
    access = access_to(f"{place}/{name}" if is_registry else place, repositories)
    authority = authority_of(access, root)
    try:
        if is_registry:
            host, _, path = f"{place}/{name}".removeprefix("oci://").partition("/")
            scheme = "http" if place.startswith(LOOPBACK) and not authority else "https"
            versions = list(_tags(Site(f"{scheme}://{host}", access, authority), path))
        else:
            site = Site(place, access, authority)
            versions = list(_indexed(site.get(f"{site.url}/index.yaml")[0], name))
    except (OSError, ValueError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise ConfigError(f"Could not list {name} in {public_address(place)}: {reason}.") from None
    # A source may list what is no valid `version`, such as the tag `latest`.
    return {each: AddonSettings.model_construct(version=each, repo=place, chart=name) for each in versions}


def _tags(site: Site, repository: str) -> Iterator[str]:
    url = f"{site.url}/v2/{repository}/tags/list"
    while url:
        body, headers = site.get(url)
        page = json.loads(body)
        if not isinstance(page, dict) or not isinstance(page.get("tags", ""), list | None):
            raise ValueError("its answer is not a list of tags")
        # A tag cannot hold a `+`, so Helm writes `_`.
        yield from (str(tag).replace("_", "+") for tag in page["tags"] or ())
        more = _NEXT_PAGE.search(headers.get("Link", ""))
        url = urljoin(url, more[1]) if more else ""


def _indexed(index: bytes, name: str) -> Iterator[str]:
    """Read one chart's versions from the parser's events, as an index can hold millions of values."""
    path: list[str | None] = []  # For each open mapping its current key, or None before one; "-" for a list.
    for event in yaml.parse(index, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            path.append("-" if isinstance(event, yaml.SequenceStartEvent) else None)
            if len(path) > MAX_DEPTH:
                raise ValueError("its index is nested too deeply")
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            path.pop()
        elif not isinstance(event, yaml.NodeEvent):
            continue
        text = str(getattr(event, "value", ""))
        if path == ["entries", name, "-", "version"]:
            yield text
        if path and path[-1] != "-":
            path[-1] = text if path[-1] is None else None


def _archives(folder: Path, name: str) -> Iterator[tuple[str, Path]]:
    try:
        files = sorted(path for path in folder.iterdir() if path.name.endswith((".tgz", ".tar.gz")))
    except OSError as error:
        raise ConfigError(f"Cannot read {folder}: {error.strerror}.") from error
    for path in files:
        try:
            chart, version = _identity(path)
        except ConfigError:
            if name in path.name:  # It may be the newest.
                raise
            continue
        if chart == name:
            yield version, path


def _identity(chart: Path) -> tuple[str, str]:
    try:
        if chart.is_dir():
            metadata = read_mapping(chart / "Chart.yaml")
        else:
            with tarfile.open(chart, "r:gz") as packed:
                files = (packed.extractfile(each) for each in packed if each.name.split("/")[1:] == ["Chart.yaml"])
                file = next(files, None)
                metadata = parse_mapping(file.read(_LARGEST_METADATA).decode("utf-8-sig") if file else "", str(chart))
        return str(metadata["name"]), str(metadata["version"])
    except (OSError, EOFError, LookupError, ValueError, tarfile.TarError, zlib.error) as error:
        raise ConfigError(f"{chart} is missing, or is not a Helm chart.") from error
