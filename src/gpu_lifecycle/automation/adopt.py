"""`adopt` writes the stack entry for a live Helm release. It only reads the cluster; `up` then takes it over."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import dataclass, field
from typing import Any

import yaml
from packaging.version import Version

from gpu_lifecycle.automation.pulumi_cli import masked_settings, set_value
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.charts.manifests import parse_objects
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.install.helm_records import running_content
from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.redaction import scrub
from gpu_lifecycle.model.releases import Release
from gpu_lifecycle.model.settings import MASKED, NAME
from gpu_lifecycle.model.text import some, suggest
from gpu_lifecycle.model.values import Path, at_path, leaves
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.prepare import connect, connection_of
from gpu_lifecycle.program.project import Project, short_name

# Nothing marks a Helm value as secret. A key that ends in `Secret` mostly names one, and holds none.
_SECRET_KEY = re.compile(r"(?i)passw|passphrase|token$|credentials?$|(secret|access|private|api|license)[_-]?key")
_SHORTEST_MATCHED = 8


@dataclass
class Adoption:
    """An adoption is the result of `adopt`: the new entry, and the files that it goes into."""

    addon: str = ""
    entry: Obj = field(default_factory=dict)  # With its secrets masked.
    files: list[str] = field(default_factory=list)
    applied: bool = False


def write_entry(
    project: Project, stack: str, release: Release, overrides: Obj, confirm: Callable[[str], bool], result: Adoption
) -> None:
    settings, stack_file = masked_settings(project, stack), project.require_stack_file(stack)
    with chdir(project.root):
        cluster, _ = connect(settings, connection_of(settings))
    content = running_content(cluster, release) or _no_such_release(cluster, release)
    catalogued = _catalog_entry(content, release, overrides)
    name = result.addon = catalogued.name
    if any(listed == name and not addon.external for listed, addon in settings.addons.items()):
        raise ConfigError(
            f"The stack already lists {name}. To take the release over with that entry, add `adopt: true`."
        )
    metadata, source = content["chart"]["metadata"], {key: value for key, value in overrides.items() if key != "name"}
    entry = {"version": metadata["version"], **({} if name in CATALOG else {"chart": metadata["name"]}), **source}
    _check_version(catalogued, entry["version"], content.get("config") or {})
    entry |= {"namespace": release.namespace, "release": release.name, "adopt": True}
    public, private, secret_paths = _split(content)
    values_file = f"stacks/values/{short_name(stack)}-{name}.yaml"
    if public and (project.root / values_file).exists():
        raise ConfigError(f"{project.root / values_file} exists. Nothing was written; move it away first.")
    entry |= {**({"valuesFiles": [values_file]} if public else {}), **({"values": private} if private else {})}
    secrets = [str(value) for path, value in leaves(private) if path in secret_paths]
    result.entry = Secrets(secrets).masked(entry)
    result.files = [str(stack_file), *([str(project.root / values_file)] if public else [])]
    say(yaml.safe_dump({name: result.entry}, sort_keys=False).rstrip())
    for path, value in _empty_values(private, ("values",)):
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        say(f"warning: Pulumi cannot set an empty value. Add `{name}{place}: {json.dumps(value)}` before `up`.")
    if not confirm(f"Write this entry for {release} into {some(result.files)}?"):
        return
    encrypted = {("values", *path) for path in secret_paths}
    original = stack_file.read_bytes()
    try:
        if name in settings.addons:
            set_value(project, stack, (name, "external"), False)
        for path, value in leaves(entry):
            if value not in (None, MASKED):
                set_value(project, stack, (name, *path), value, is_secret=path in encrypted)
    except BaseException:
        stack_file.write_bytes(original)
        raise
    if public:
        (project.root / values_file).parent.mkdir(parents=True, exist_ok=True)
        (project.root / values_file).write_text(yaml.safe_dump(public, allow_unicode=True), encoding="utf-8")
    result.applied = True
    say(f"{len(secrets)} values looked secret and are encrypted. Check the rest before you commit, then run `plan`.")


def _empty_values(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Find what `pulumi config set` cannot write, such as the `emptyDir: {}` in a list that holds a secret."""
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, child in children:
        if child in (None, {}, []):
            yield (*path, step), child
        else:
            yield from _empty_values(child, (*path, step))


def _no_such_release(cluster: Cluster, release: Release) -> Obj:
    records = (
        r
        for kind in releases.RECORD_KINDS
        for r in cluster.each(kind, labels=releases.RECORD_SELECTOR, metadata_only=True)
    )
    known = [f"{each.name} -n {each.namespace}" for each in releases.histories(records)]
    hint = suggest(f"{release.name} -n {release.namespace}", known) if known else "The cluster has none at all."
    raise ConfigError(f"There is no {release}. {hint}")


def _catalog_entry(content: Obj, release: Release, overrides: Obj) -> Entry:
    for entry in CATALOG.values():
        if release.name in entry.controller.runtime_releases:
            raise ConfigError(
                f"{entry.name} installed {release}. Adopt {entry.chart.release}, which takes all of them over."
            )
    chart, name = dig(content, "chart", "metadata", "name"), overrides.get("name")
    if known := next((CATALOG[each] for each in CATALOG.listable if CATALOG[each].chart.name == chart), None):
        if name not in (None, known.name):
            raise ConfigError(f"The chart {chart} is the add-on `{known.name}`, which has no other name. Drop --name.")
        return known
    name = name or release.name
    if name in CATALOG or not re.fullmatch(NAME, name):
        raise ConfigError(f"'{name}' cannot be the add-on's name. Give another with --name, of a-z, 0-9 and '-'.")
    if not overrides.keys() & {"chart", "repo"}:
        raise ConfigError(f"Helm does not record where the chart {chart} came from. Name its --repo, or its --chart.")
    return CATALOG[name]


def _check_version(entry: Entry, version: str, values: Obj) -> None:
    oldest = entry.upgrades.oldest_adoptable
    if oldest and Version(version) < Version(oldest):
        raise ConfigError(
            f"{entry.name} {version} installs Helm releases of its own at run time. Name a --version from {oldest} "
            "on: the takeover then upgrades it, and takes those releases over too."
        )
    for old, new in entry.upgrades.moved_values.items():
        if dig(values, *old.split(".")) is not None:
            say(f"warning: newer charts ignore the value `{old}`. Move it to `{new}`.")


def _split(content: Obj) -> tuple[Obj, Obj, set[Path]]:
    """Return the values for a plain file, those for the stack file, and the paths of the secret ones."""
    values = content.get("config") or {}
    objects = (item.obj for item in parse_objects(content.get("manifest", ""), "the release", rendered=True))
    in_secrets = json.dumps([[s.get("data"), s.get("stringData")] for s in kinds.SECRET.among(objects)])

    def is_secret(path: Path, value: Any) -> bool:
        if not isinstance(value, str) or not value:
            return False
        is_rendered = len(value) >= _SHORTEST_MATCHED and Secrets([value]).redact(in_secrets) != in_secrets
        # As in an `env` list, where the name stands beside the value.
        label = str(at_path(values, path[:-1]).get("name", "")) if path[-1] == "value" else str(path[-1])
        return bool(is_rendered or _SECRET_KEY.search(label) or scrub(value) != value)

    secret_paths = {path for path, value in leaves(values) if is_secret(path, value)}
    return *_parted(values, secret_paths, ()), secret_paths


def _parted(values: Obj, secret_paths: set[Path], path: Path) -> tuple[Obj, Obj]:
    """Split values into public and private ones. Helm does not merge lists, so one with a secret moves whole."""
    public, private = {}, {}
    for key, value in values.items():
        here = (*path, key)
        if not any(secret[: len(here)] == here for secret in secret_paths):
            public[key] = value
        elif isinstance(value, dict):
            public[key], private[key] = _parted(value, secret_paths, here)
        else:
            private[key] = value
    return public, private
