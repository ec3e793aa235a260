"""This module assembles the rendered add-ons into one plan."""

from collections.abc import Collection, Mapping, Sequence
from itertools import permutations

from gpu_lifecycle.catalog.composition import Default
from gpu_lifecycle.catalog.entry import Tier
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, name_of, refs
from gpu_lifecycle.model.ownership import RUNTIME_CRDS
from gpu_lifecycle.model.releases import hook_events
from gpu_lifecycle.model.rendered import Rendered, Sourced
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.text import some
from gpu_lifecycle.plan.coherence import incoherences
from gpu_lifecycle.plan.hooks import choose_hooks, revisions, unmatched_settings
from gpu_lifecycle.plan.images import use_mirror
from gpu_lifecycle.plan.installs import Install, StackPlan, phase_of
from gpu_lifecycle.plan.namespaces import plan_namespaces
from gpu_lifecycle.plan.normalise import normalised
from gpu_lifecycle.plan.placement import Placed, place, with_one_owner_per_crd
from gpu_lifecycle.plan.schema import misfits
from gpu_lifecycle.plan.start_order import in_start_order
from gpu_lifecycle.plan.traits import note_traits
from gpu_lifecycle.plan.unknown_values import unknown_values
from gpu_lifecycle.teardown.order import Stage


def build_plan(
    renders: Sequence[Rendered],
    settings: StackSettings,
    namespaced: Mapping[Kind, bool],
    live_defaults: Mapping[Ref, bool] = {},
    provided_crds: Collection[str] = (),
) -> StackPlan:
    """Plan the stack. `namespaced` gives the scope of each kind that the cluster serves today."""
    findings: list[Finding] = []
    placed = place(renders, settings, findings)
    installs = list({each.install.name: each.install for each in placed}.values())
    applied = with_one_owner_per_crd([e for e in placed if not hook_events(e.item.obj)], provided_crds, findings)
    scopes = _scopes(applied, namespaced)
    declared = _fill_phases(applied, scopes, live_defaults, findings)
    hooks = [each for each in placed if hook_events(each.item.obj)]
    for install in installs:
        findings += choose_hooks(install, [_tidy(each, scopes) for each in hooks if each.install is install])
        _note_runtime_crds(install)
    for addon in (rendered.addon for rendered in renders):
        names = [name_of(each.item.obj) for each in hooks if each.install.addon == addon]
        findings += unmatched_settings(addon, settings.addons[addon].hooks, names)
    _require_own_hooks(installs)
    note_traits(installs)
    external = sorted(name for name, addon in settings.addons.items() if addon.external)
    ordered, by_addon = in_start_order(installs, external), {each.addon: each for each in renders}
    use_mirror(ordered, settings)
    for install in filter(lambda install: install.hooks, ordered):
        install.revisions = revisions(install, by_addon[install.addon].steady_digest)
    findings += incoherences(ordered, external)
    findings += [finding for rendered in renders for finding in unknown_values(rendered)]
    return StackPlan(ordered, plan_namespaces(ordered, declared), external, findings, by_addon)


def _require_own_hooks(installs: Sequence[Install]) -> None:
    for install, other in permutations(installs, 2):
        if shared := set(refs(install.hook_objects)).intersection(refs([*other.objects, *other.hook_objects])):
            raise ConfigError(
                f"{min(shared)} is a hook of {install.addon}, and {other.addon} has it too. Give one of them another "
                "`namespace` or `release`, or skip that hook."
            )


def _definitions(placed: Sequence[Placed]) -> dict[Kind, Placed]:
    return {_defined_kind(entry.item): entry for entry in placed if Kind.of(entry.item.obj) == kinds.CRD}


def _scopes(placed: Sequence[Placed], namespaced: Mapping[Kind, bool]) -> dict[Kind, bool]:
    at_run_time = dict(pair for each in placed for pair in each.install.entry.controller.runtime_kinds.items())
    planned = {kind: each.item.obj["spec"]["scope"] == "Namespaced" for kind, each in _definitions(placed).items()}
    return {**at_run_time, **namespaced, **planned}


def _tidy(entry: Placed, scopes: Mapping[Kind, bool]) -> Obj:
    # An unknown kind is refused by the preflight check, whatever its scope.
    in_namespace = scopes.get(Kind.of(entry.item.obj), True)
    obj = normalised(entry.item.obj, namespaced=in_namespace, default_namespace=entry.install.namespace)
    # A Job that deletes itself would count as missing, and so run again at every `up`.
    if Kind.of(obj) == kinds.JOB and (hook_events(obj) or not entry.install.is_built_in):
        obj.get("spec", {}).pop("ttlSecondsAfterFinished", None)
    return obj


def _fill_phases(
    placed: Sequence[Placed], scopes: Mapping[Kind, bool], live: Mapping[Ref, bool], findings: list[Finding]
) -> list[Obj]:
    """Put each object in its install's phase. Returns the Namespaces, which belong to the whole stack."""
    definitions = _definitions(placed)
    users = [Ref.of(_tidy(entry, scopes)) for entry in placed if entry.from_user]
    seen: dict[Ref, tuple[Obj, Sourced]] = {}
    declared = []
    for entry in placed:
        obj, kind = _tidy(entry, scopes), Kind.of(entry.item.obj)
        ref, definition = Ref.of(obj), definitions.get(kind)
        default = next(
            (d for d in entry.install.entry.neighbours.defaults if d.kind == kind and not entry.from_user), None
        )
        if default and (why := _displacement(default, ref, users, live, scopes)):
            summary, fix = f"The chart's {ref} is left out", "Nothing, if that is expected."
            findings.append(Finding("default-left-out", summary, why, fix, (ref,), entry.install.name, Severity.INFO))
            continue
        if kind != kinds.NAMESPACE and _is_repeat(obj, entry.item, seen):
            continue
        if definition:
            _require_fit(obj, entry, definition)
        if kind == kinds.NAMESPACE:
            declared.append(obj)
        else:
            served_here = definition is not None and definition.install is entry.install
            entry.install.users_objects |= {ref} if entry.from_user else set()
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
        return f"The cluster has {theirs[0]}, which does not belong to the stack."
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
        raise ConfigError(f"{item.origin}: {Ref.of(item.obj)} lacks spec.{missing[0]}. The file may be truncated.")
    return stored_kind(item.obj)


def _is_repeat(obj: Obj, item: Sourced, seen: dict[Ref, tuple[Obj, Sourced]]) -> bool:
    first, first_item = seen.setdefault(Ref.of(obj), (obj, item))
    if first is not obj and first != obj:
        raise ConfigError(
            f"{Ref.of(obj)} is defined twice, differently: in {first_item.origin} and in {item.origin}. Keep one."
        )
    return first is not obj


def _require_fit(obj: Obj, entry: Placed, definition: Placed) -> None:
    owner = definition.install
    if owner is not entry.install and Tier.ADDON > owner.entry.tier >= entry.install.entry.tier:
        raise ConfigError(
            f"{entry.item.origin}: {Ref.of(obj)} needs {owner.name}, which does not start before "
            f"{entry.install.name}. List it under addons.{owner.addon}.objects."
        )
    if problems := misfits(obj, definition.item.obj):
        raise ConfigError(f"{entry.item.origin}: {Ref.of(obj)} does not match its CRD's schema: {some(problems)}")
