"""This module assembles the rendered add-ons into one plan."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.composition import Default
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, stored_kind
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, labels_of
from gpu_lifecycle.model.ownership import RUNTIME_CRDS
from gpu_lifecycle.model.releases import hook_events
from gpu_lifecycle.model.rendered import Rendered, Sourced
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.text import some
from gpu_lifecycle.plan.coherence import duplicate_copies, incoherences, unknown_hooks
from gpu_lifecycle.plan.images import use_mirror
from gpu_lifecycle.plan.installs import Install, StackPlan, phase_of
from gpu_lifecycle.plan.namespaces import plan_namespaces
from gpu_lifecycle.plan.normalise import normalised
from gpu_lifecycle.plan.schema import misfits
from gpu_lifecycle.plan.unknown_values import unknown_values
from gpu_lifecycle.teardown.order import Stage


@dataclass(frozen=True)
class _Placed:
    item: Sourced
    install: Install
    from_user: bool


def build_plan(
    renders: Sequence[Rendered],
    settings: StackSettings,
    namespaced: Mapping[Kind, bool],
    live_defaults: Mapping[Ref, bool] = {},
) -> StackPlan:
    """Plan the stack. `namespaced` gives the scope of each kind that the cluster serves today."""
    installs: dict[str, Install] = {}
    providers = _providers(renders, settings)
    findings = [duplicate_copies(name, addons) for name, addons in providers.items() if len(addons) > 1]
    placed = [entry for rendered in renders for entry in _place(rendered, settings, providers, installs)]
    hooks = [entry for entry in placed if hook_events(entry.item.obj)]
    applied = [entry for entry in placed if not hook_events(entry.item.obj)]
    declared = _fill_phases(applied, namespaced, live_defaults, findings)
    ordered = sorted(installs.values(), key=lambda install: (install.entry.tier, install.name))
    use_mirror(ordered, settings)
    for install in ordered:
        _note_runtime_crds(install)
        findings += unknown_hooks(install, [entry.item.obj for entry in hooks if entry.install is install])
    external = sorted(str(name) for name, addon in settings.addons.items() if addon.external)
    findings += incoherences(ordered, external)
    findings += [finding for rendered in renders for finding in unknown_values(rendered)]
    return StackPlan(
        ordered, plan_namespaces(ordered, declared), external, findings, {each.addon: each for each in renders}
    )


def _install_for(item: Sourced, entry: Entry) -> str:
    """Name an object's install by CRD group, else Helm's source comment, else the longer-lived chart label."""
    folders = item.template.split("/")
    chart_label = labels_of(item.obj).get("helm.sh/chart") or ""
    for bundle in entry.chart.bundles:
        if Kind.of(item.obj) == kinds.CRD and group_of(item.obj) in CATALOG[bundle.install].controller.crd_groups:
            return bundle.install
        if folders[1:3] == ["charts", bundle.chart] if item.template else chart_label.startswith(bundle.chart + "-"):
            return bundle.install
    return entry.name


def _providers(renders: Sequence[Rendered], settings: StackSettings) -> dict[str, list[str]]:
    """Return the add-ons that bring each install. A listed one, and else a shared copy, displaces the others.

    Manifests cannot be rendered again with a bundled copy off, so this is what leaves it out of them.
    """
    copies: dict[str, list[str]] = defaultdict(list)
    for rendered in renders:
        for name in dict.fromkeys(_install_for(item, CATALOG[rendered.addon]) for item in rendered.chart_objects):
            copies[name].append(rendered.addon)
    return {
        name: [name] if name in settings.addons else [a for a in addons if CATALOG[a].shares(name)] or addons
        for name, addons in copies.items()
    }


def _place(
    rendered: Rendered, settings: StackSettings, providers: Mapping[str, list[str]], installs: dict[str, Install]
) -> Iterator[_Placed]:
    entry = CATALOG[rendered.addon]
    addon = next(addon for name, addon in settings.addons.items() if name == rendered.addon)

    def install(name: str) -> Install:
        return installs.setdefault(name, Install(name, rendered.addon, rendered.version, rendered.namespace, addon))

    for item in rendered.chart_objects:
        name, events = _install_for(item, entry), hook_events(item.obj)
        is_test_hook = events and all(event.startswith("test") for event in events)
        if providers[name][0] == entry.name and not is_test_hook:
            yield _Placed(item, install(name), from_user=False)
    for item in rendered.user_objects:
        yield _Placed(item, install(entry.name), from_user=True)


def _fill_phases(
    placed: Sequence[_Placed], namespaced: Mapping[Kind, bool], live: Mapping[Ref, bool], findings: list[Finding]
) -> list[Obj]:
    """Put each object in its install's phase. Returns the Namespaces, which belong to the whole stack."""
    definitions = {_defined_kind(entry.item): entry for entry in placed if Kind.of(entry.item.obj) == kinds.CRD}
    at_run_time = dict(pair for each in placed for pair in each.install.entry.controller.runtime_kinds.items())
    planned = {kind: each.item.obj["spec"]["scope"] == "Namespaced" for kind, each in definitions.items()}
    scopes = {**at_run_time, **namespaced, **planned}

    def tidy(entry: _Placed) -> Obj:
        # An unknown kind is refused by the preflight check, whatever its scope.
        in_namespace = scopes.get(Kind.of(entry.item.obj), True)
        return normalised(entry.item.obj, namespaced=in_namespace, default_namespace=entry.install.namespace)

    users = [Ref.of(tidy(entry)) for entry in placed if entry.from_user]
    seen: dict[Ref, tuple[Obj, Sourced]] = {}
    declared = []
    for entry in placed:
        obj, kind = tidy(entry), Kind.of(entry.item.obj)
        ref, definition = Ref.of(obj), definitions.get(kind)
        default = next(
            (d for d in entry.install.entry.neighbours.defaults if d.kind == kind and not entry.from_user), None
        )
        if default and (why := _displacement(default, ref, users, live, scopes)):
            summary, fix = f"The chart's {ref} is left out", "Nothing, if that is expected."
            findings.append(Finding("default-left-out", summary, why, fix, (ref,), entry.install.name, Severity.INFO))
            continue
        if _is_repeat(obj, entry.item, seen):
            continue
        if definition:
            _require_fit(obj, entry, definition)
        if kind == kinds.NAMESPACE:
            declared.append(obj)
        else:
            served_here = definition is not None and definition.install is entry.install
            entry.install.phases[phase_of(obj, served_here=served_here, from_user=entry.from_user)].append(obj)
    return declared


def _displacement(
    default: Default, ref: Ref, users: Sequence[Ref], live: Mapping[Ref, bool], served: Collection[Kind]
) -> str:
    """Say why a chart's default object is left out, or "". `live` says if each existing one is the stack's."""
    if ref.kind not in served:
        return "The cluster does not serve its kind."

    def rivals(others: Collection[Ref]) -> list[Ref]:
        return [other for other in others if other == ref or (default.any_name and other.kind == ref.kind)]

    if listed := rivals(users):
        return f"The add-on's `objects` have {listed[0]}."
    # Once it is installed, somebody else's new object must not make the stack delete it.
    if not live.get(ref) and (theirs := rivals(sorted(other for other, is_ours in live.items() if not is_ours))):
        return f"The cluster has {theirs[0]}, which is not the stack's."
    return ""


def _note_runtime_crds(install: Install) -> None:
    """Record on the RBAC what becomes of the controller's own CRDs, as a destroy can only ask the cluster."""
    policy = "keep" if install.settings.keep_crds else "adopt" if install.settings.adopt else "own"
    for obj in install.phases[Stage.CONFIGURATION] if install.entry.registers_crds else ():
        if Kind.of(obj) in kinds.RBAC:
            obj["metadata"].setdefault("annotations", {})[RUNTIME_CRDS] = policy


def _defined_kind(item: Sourced) -> Kind:
    needed = (("group",), ("names", "kind"), ("scope",), ("versions",))
    if missing := [".".join(path) for path in needed if not dig(item.obj, "spec", *path)]:
        raise ConfigError(f"{item.origin}: {Ref.of(item.obj)} lacks spec.{missing[0]}. Is the file cut off?")
    return stored_kind(item.obj)


def _is_repeat(obj: Obj, item: Sourced, seen: dict[Ref, tuple[Obj, Sourced]]) -> bool:
    first, first_item = seen.setdefault(Ref.of(obj), (obj, item))
    if first is not obj and first != obj:
        raise ConfigError(
            f"{Ref.of(obj)} is defined twice, differently: in {first_item.origin} and in {item.origin}. Keep one."
        )
    return first is not obj


def _require_fit(obj: Obj, entry: _Placed, definition: _Placed) -> None:
    owner = definition.install
    if owner is not entry.install and owner.entry.tier >= entry.install.entry.tier:
        raise ConfigError(
            f"{entry.item.origin}: {Ref.of(obj)} needs {owner.name}, which does not start before "
            f"{entry.install.name}. List it under addons.{owner.addon}.objects."
        )
    if problems := misfits(obj, definition.item.obj):
        raise ConfigError(f"{entry.item.origin}: {Ref.of(obj)} does not fit its CRD: {some(problems)}")
