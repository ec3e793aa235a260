"""This module finds conflicts and gaps among the planned installs, as far as they show without a cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.version import InvalidVersion, Version

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, refs
from gpu_lifecycle.model.text import some
from gpu_lifecycle.plan.installs import Install


def incoherences(installs: Sequence[Install], external: Sequence[str]) -> Iterator[Finding]:
    planned = {install.name: install.objects for install in installs}
    yield from _missing_dependencies(installs, external)
    yield from (finding for name in planned for finding in shortfalls(name, planned[name], planned))
    yield from _duplicate_plugins(installs)
    for install in installs:
        yield from install.entry.neighbours.review(planned)
        yield from _untested_version(install)


def duplicate_copies(install: str, addons: Sequence[str]) -> Finding:
    return Finding(
        CATALOG[install].neighbours.duplicate_id,
        f"{some(addons)} each bundle {install}",
        cause=f"Two copies would undo each other's work. If you waive this finding, only the copy from {addons[0]} is "
        "installed.",
        fix=f"List `{install}` as an add-on. That turns the bundled copies off, and merges the settings that each "
        "chart needs.",
        addon=install,
    )


def _missing_dependencies(installs: Sequence[Install], external: Sequence[str]) -> Iterator[Finding]:
    present = {*(install.name for install in installs), *external}
    for install in installs:
        for needed in sorted(set(install.entry.neighbours.requires) - present):
            yield Finding(
                "missing-dependency",
                f"{install.name} needs {needed}",
                cause=f"The stack neither lists {needed} nor gets it from a bundled chart.",
                fix=f"Add `{needed}` to the add-ons, with `external: true` if someone else runs it.",
                addon=install.name,
            )


def shortfalls(provider: str, objects: Iterable[Obj], installs: Iterable[str]) -> Iterable[Finding]:
    """Report what an add-on with these objects fails to give the installs."""
    check = CATALOG[provider].neighbours.shortfalls
    return check(objects, [CATALOG[name] for name in installs]) if check else ()


def plugins_by_resource(installs: Sequence[Install]) -> dict[str, dict[str, Obj]]:
    """Return, for each extended resource, the installs that would offer it and by which object."""
    offered: dict[str, dict[str, Obj]] = defaultdict(dict)
    for install in installs:
        if plugin := install.entry.neighbours.device_plugin:
            for obj in plugin.kind.among(install.objects):
                for resource in plugin.resources(obj):
                    offered[resource][install.name] = obj
    return dict(offered)


def plugin_switch(install: str) -> str:
    plugin = CATALOG[install].neighbours.device_plugin
    return f"`{plugin.switch if plugin else ''}: false` in the values of {install}"


def _duplicate_plugins(installs: Sequence[Install]) -> Iterator[Finding]:
    for resource, plugins in sorted(plugins_by_resource(installs).items()):
        if len(plugins) > 1:
            yield Finding(
                "duplicate-device-plugin",
                f"{some(plugins)} would each offer {resource}",
                cause="The kubelet alternates between two plugins for one resource, and the node's capacity flaps.",
                fix=f"Set {', or '.join(map(plugin_switch, plugins))}.",
                objects=refs(plugins.values()),
                addon=list(plugins)[-1],
            )


def _untested_version(install: Install) -> Iterator[Finding]:
    newest = install.entry.chart.newest
    try:
        is_newer = install.name == install.addon and Version(install.version) > Version(newest)
    except InvalidVersion:
        return
    if is_newer:
        yield Finding(
            "untested-version",
            f"{install.name} {install.version} is newer than {newest}, the latest that gpu-lifecycle knows",
            cause="It may add finalizers, node labels or run-time objects that a teardown does not know.",
            fix="Try a destroy on a test cluster first. An unknown hook or finalizer stops a run in any case.",
            addon=install.name,
            severity=Severity.WARNING,
        )
