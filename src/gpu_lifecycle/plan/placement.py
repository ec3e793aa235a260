"""This module gives each rendered object to one install. It splits subcharts out, and settles what charts share."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpu_lifecycle.catalog import BUILT_IN, CATALOG
from gpu_lifecycle.catalog.entry import Bundled
from gpu_lifecycle.catalog.generic import SINGLETONS
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, labels_of, name_of
from gpu_lifecycle.model.rbac import Grants
from gpu_lifecycle.model.releases import chart_of, hook_events, without_hook
from gpu_lifecycle.model.rendered import Rendered, Sourced
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import version_by_image
from gpu_lifecycle.plan.coherence import duplicate_copies
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.plan.normalise import normalised


@dataclass(frozen=True, eq=False)
class Placed:
    """This is a rendered object, with the install that it belongs to."""

    item: Sourced
    install: Install
    from_user: bool


def place(renders: Sequence[Rendered], settings: StackSettings, findings: list[Finding]) -> list[Placed]:
    parts = {rendered.addon: _parts(rendered) for rendered in renders}
    providers = _providers(parts, settings)
    findings += [duplicate_copies(name, addons) for name, addons in providers.items() if len(addons) > 1]
    installs: dict[str, Install] = {}

    def install(name: str, rendered: Rendered) -> Install:
        if name not in installs:
            addon = settings.addons[rendered.addon]
            installs[name] = Install(name, rendered.addon, rendered.version, rendered.namespace, addon)
            if name != rendered.addon:
                objects = [item.obj for item, part in parts[rendered.addon] if part == name]
                installs[name].subchart_version = _subchart_version(name, objects, rendered.chart)
        return installs[name]

    placed = []
    for rendered in renders:
        for item, name in parts[rendered.addon]:
            if providers[name][0] == rendered.addon:
                placed.append(Placed(item, install(name, rendered), from_user=False))
        placed += [Placed(item, install(rendered.addon, rendered), from_user=True) for item in rendered.user_objects]
    return placed


def _parts(rendered: Rendered) -> list[tuple[Sourced, str]]:
    """Name the install of each of a chart's objects. Test hooks have none."""
    stated = CATALOG[rendered.addon].chart.bundles
    bundles = (*stated, *(() if rendered.addon in BUILT_IN else _found_bundles(rendered)))
    found = []
    for item in rendered.chart_objects:
        events = hook_events(item.obj)
        if events and all(event.startswith("test") for event in events):
            continue
        # A hook is deleted and made again, which would take all that a CRD or a namespace holds.
        if Kind.of(item.obj) in (kinds.CRD, kinds.NAMESPACE) and any(event.endswith("-install") for event in events):
            item = Sourced(without_hook(item.obj), item.origin, item.template)
        found.append((item, next((each.install for each in bundles if _is_part(item, each)), rendered.addon)))
    return found


def _subchart_version(install: str, objects: Sequence[Obj], parent: str) -> str:
    """Read it from the workloads' chart label, else from their image. The parent's version says nothing of it."""
    chart = CATALOG[install].chart
    workloads = [obj for obj in objects if Kind.of(obj) in kinds.WORKLOADS]
    labelled = (version for name, version in map(chart_of, workloads) if name not in ("", parent))
    return next(labelled, "") or version_by_image(workloads, chart.versioned_image, chart.version_prefix) or "unknown"


def _found_bundles(rendered: Rendered) -> Iterator[Bundled]:
    """A subchart can have any alias, so it is known by the controller that it runs."""
    for item in (item for item in rendered.chart_objects if Kind.of(item.obj) in kinds.CONTROLLERS):
        chart = next(reversed(_subcharts(item)), "") if item.template else chart_of(item.obj)[0]
        if chart not in ("", rendered.chart):
            yield from (Bundled(chart, entry.name) for entry in SINGLETONS if entry.is_controller(item.obj))


def _subcharts(item: Sourced) -> list[str]:
    folders = item.template.partition("/templates/")[0].split("/")
    return [name for above, name in zip(folders[1::2], folders[2::2], strict=False) if above == "charts"]


def _is_part(item: Sourced, bundle: Bundled) -> bool:
    """Go by CRD group, else by Helm's source comment, else by the longer-lived chart label."""
    if Kind.of(item.obj) == kinds.CRD and group_of(item.obj) in CATALOG[bundle.install].controller.crd_groups:
        return True
    if item.template:
        return bundle.chart in _subcharts(item)
    return (labels_of(item.obj).get("helm.sh/chart") or "").startswith(bundle.chart + "-")


def _providers(parts: Mapping[str, Sequence[tuple[Sourced, str]]], settings: StackSettings) -> dict[str, list[str]]:
    """Return the add-ons that bring each install. A listed one, and else a shared copy, displaces the others.

    Only a built-in chart can be rendered again with its bundled copy off. This is what leaves it out of the others.
    """
    copies: dict[str, list[str]] = defaultdict(list)
    for addon, items in parts.items():
        for name in dict.fromkeys(name for _, name in items):
            copies[name].append(addon)
    return {
        name: [name] if name in settings.addons else [a for a in addons if CATALOG[a].shares(name)] or addons
        for name, addons in copies.items()
    }


def with_one_owner_per_crd(
    placed: Sequence[Placed], provided: Collection[str], findings: list[Finding]
) -> list[Placed]:
    """Leave out all but one copy of a CRD that several charts ship. An earlier component has those in `provided`."""
    copies: dict[str, list[Placed]] = defaultdict(list)
    for each in placed:
        if Kind.of(each.item.obj) == kinds.CRD and not each.from_user:
            copies[name_of(each.item.obj)].append(each)
    left_out: set[Placed] = set()
    differing: dict[tuple[str, str], list[Ref]] = defaultdict(list)
    for name, shipped in copies.items():
        if name in provided:
            left_out.update(shipped)
        elif len({each.install.name for each in shipped}) > 1:
            owner = min(shipped, key=lambda each: _claim(each, placed))
            for other in (each for each in shipped if each.install is not owner.install):
                left_out.add(other)
                owner.install.kept_crds |= {name} if other.install.settings.keep_crds else set()
                other.install.prefers_after.add(owner.install.name)
                if other.item.obj.get("spec") != owner.item.obj.get("spec"):
                    differing[owner.install.name, other.install.name].append(Ref.of(owner.item.obj))
    findings += [_differing_copies(owner, other, crds) for (owner, other), crds in differing.items()]
    return [each for each in placed if each not in left_out]


def _claim(copy: Placed, placed: Sequence[Placed]) -> tuple[bool, bool, int, str]:
    """Rank a copy of a CRD. The add-on that serves its objects must be the one that empties it."""
    install, crd = copy.install, copy.item.obj
    own: list[Obj] = [
        normalised(each.item.obj, namespaced=kind not in kinds.CLUSTER_SCOPED, default_namespace=install.namespace)
        for each in placed
        if each.install is install and (kind := Kind.of(each.item.obj)) in (*kinds.RBAC, *kinds.LONG_RUNNING)
    ]
    grants = Grants(own)
    serves = any(grants.may_finalize(obj, name_of(crd)) for obj in own if Kind.of(obj) in kinds.LONG_RUNNING)
    return group_of(crd) not in install.entry.controller.crd_groups, not serves, install.entry.tier, install.name


def _differing_copies(owner: str, other: str, crds: Sequence[Ref]) -> Finding:
    return Finding(
        "shared-crd",
        f"{owner} and {other} ship different versions of {some((crd.name for crd in crds), 3)}",
        cause=f"A CRD can have only one owner. The CRD from {owner} is installed, and the one from {other} is left "
        "out.",
        fix=f"Nothing, unless {other} needs a field that this version lacks. Then upgrade {owner}.",
        objects=tuple(sorted(crds)),
        addon=other,
        severity=Severity.WARNING,
    )
