"""`adopt` writes the stack entry for a live Helm release. It only reads the cluster; `up` then takes it over."""

import re
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field

from packaging.version import Version

from gpu_lifecycle.automation.likely_secrets import likely_secrets
from gpu_lifecycle.automation.pulumi_cli import masked_settings
from gpu_lifecycle.automation.stack_edits import with_entry, write_files
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.charts.manifests import parse_objects
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.install.helm_records import running_content
from gpu_lifecycle.model import releases
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.releases import Release
from gpu_lifecycle.model.settings import NAME
from gpu_lifecycle.model.text import some, suggest
from gpu_lifecycle.model.values import Path, leaves
from gpu_lifecycle.model.yamltext import to_yaml
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.prepare import connect, connection_of
from gpu_lifecycle.program.project import Project, short_name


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
        raise ConfigError(f"{project.root / values_file} already exists, so nothing was written. Move it away first.")
    entry |= {**({"valuesFiles": [values_file]} if public else {}), **({"values": private} if private else {})}
    secrets = [str(value) for path, value in leaves(private) if path in secret_paths]
    result.entry = Secrets(secrets).masked(entry)
    result.files = [str(stack_file), *([str(project.root / values_file)] if public else [])]
    say(to_yaml({name: result.entry}).rstrip())
    if not confirm(f"Write this entry for {release} into {some(result.files)}?"):
        return
    entry |= {"external": False} if name in settings.addons else {}  # A profile may say that it is.
    texts = {project.root / values_file: to_yaml(public)} if public else {}
    texts[stack_file] = with_entry(project, stack, name, entry, [("values", *path) for path in secret_paths])
    write_files(texts)
    result.applied = True
    say(
        f"{len(secrets)} values looked like secrets and were encrypted. Check the other values before you commit, "
        "then run `plan`."
    )


def _no_such_release(cluster: Cluster, release: Release) -> Obj:
    records = (
        r
        for kind in releases.RECORD_KINDS
        for r in cluster.each(kind, labels=releases.RECORD_SELECTOR, metadata_only=True)
    )
    known = [f"{each.name} -n {each.namespace}" for each in releases.histories(records)]
    hint = (
        suggest(f"{release.name} -n {release.namespace}", known)
        if known
        else "The cluster has no Helm releases at all."
    )
    raise ConfigError(f"There is no {release}. {hint}")


def _catalog_entry(content: Obj, release: Release, overrides: Obj) -> Entry:
    for entry in CATALOG.values():
        if release.name in entry.controller.runtime_releases:
            raise ConfigError(
                f"{entry.name} installed {release}. Adopt {entry.chart.release}, which also takes over the releases "
                "that it installed."
            )
    chart, name = dig(content, "chart", "metadata", "name"), overrides.get("name")
    if known := next((CATALOG[each] for each in CATALOG.listable if CATALOG[each].chart.name == chart), None):
        if name not in (None, known.name):
            raise ConfigError(
                f"The chart {chart} is the built-in add-on `{known.name}`, which cannot be renamed. Leave out --name."
            )
        return known
    name = name or release.name
    if name in CATALOG or not re.fullmatch(NAME, name):
        raise ConfigError(
            f"'{name}' cannot be the add-on's name. Pass --name with a name that has only a-z, 0-9 and '-'."
        )
    if not overrides.keys() & {"chart", "repo"}:
        raise ConfigError(
            f"Helm does not record where the chart {chart} came from. Pass its repository with --repo, or a local "
            "copy with --chart."
        )
    return CATALOG[name]


def _check_version(entry: Entry, version: str, values: Obj) -> None:
    oldest = entry.upgrades.oldest_adoptable
    if oldest and Version(version) < Version(oldest):
        raise ConfigError(
            f"{entry.name} {version} installs Helm releases of its own at run time. Pass --version with {oldest} or "
            "later. The takeover then upgrades it, and takes those releases over too."
        )
    for old, new in entry.upgrades.moved_values.items():
        if dig(values, *old.split(".")) is not None:
            say(f"warning: newer charts ignore the value `{old}`. Move it to `{new}`.")


def _split(content: Obj) -> tuple[Obj, Obj, set[Path]]:
    """Return the values for a plain file, those for the stack file, and the paths of the secret ones."""
    values = content.get("config") or {}
    objects = (item.obj for item in parse_objects(content.get("manifest", ""), "the release", rendered=True))
    secret_paths = likely_secrets(values, objects)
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
