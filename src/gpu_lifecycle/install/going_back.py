"""What becomes of an add-on's CRDs when it goes back to a version that the stack ran, and when it cannot go back.

A CRD that stays newer than the chart is put into the plan as the cluster has it. To every later step, and to a destroy,
it is then one of the stack's CRDs like any other.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.install.crd_safety import judge_crd
from gpu_lifecycle.install.history import History, Move
from gpu_lifecycle.model import kinds, managed
from gpu_lifecycle.model.crds import converter_of, served_versions, stored_kind
from gpu_lifecycle.model.errors import ConverterDown
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, finalizers_of, is_terminating, name_of, refs
from gpu_lifecycle.model.ownership import STACK_LABEL, install_of, is_kept, owned_by
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan import crd_changes
from gpu_lifecycle.plan.installs import Install, StackPlan
from gpu_lifecycle.plan.schema import accepts_all_of, misfits
from gpu_lifecycle.plan.traits import note_traits
from gpu_lifecycle.teardown.order import Stage

_UNREADABLE = "its objects cannot be read while its conversion webhook is down"


@dataclass
class _Outcome:
    """By CRD, why it stays as it is on the cluster; and why it bars the way back."""

    kept: dict[Ref, str] = field(default_factory=dict)
    barred: dict[Ref, str] = field(default_factory=dict)


def keep_newer_crds(cluster: Cluster, stack: str, plan: StackPlan, moves: Sequence[Move]) -> dict[str, History]:
    """Put the CRDs that must stay into the plan, and add its findings. Returns what the Lease is to record."""
    histories = {}
    for move in moves:
        if not (history := move.after):
            continue
        outcome = _Outcome()
        if move.is_way_back or (_kept_before(move) and Version(move.wanted) < Version(history.newest)):
            planned = {Ref.of(obj): obj for obj in plan.objects}
            _keep_schemas(cluster, stack, move, planned, outcome)
            _keep_unplanned(cluster, stack, move, planned, outcome)
        if move.is_way_back:
            plan.findings.extend(_findings(move, history, outcome))
        histories[move.addon] = history.model_copy(update={"kept_crds": sorted(ref.name for ref in outcome.kept)})
    if any(history.kept_crds for history in histories.values()):
        note_traits(plan.installs)
    return histories


def _kept_before(move: Move) -> Sequence[str]:
    return move.before.kept_crds if move.before else ()


def _keep_schemas(cluster: Cluster, stack: str, move: Move, planned: Mapping[Ref, Obj], outcome: _Outcome) -> None:
    """Of the CRDs that both charts have, the older one comes back unless stored objects need the newer."""
    for part, pair in ((each, changed) for each in move.parts for changed in each.changing):
        older, live, ref = pair.planned, pair.live, Ref.of(pair.planned)
        was_kept = ref.name in _kept_before(move)
        if ref.kind != kinds.CRD or not (was_kept or move.is_way_back):
            continue
        # Decided once per version, so that a CRD does not change with the objects that happen to exist.
        is_decided = was_kept and move.before is not None and move.before.version == move.wanted
        if not (need := "stored objects needed it" if is_decided else _need_for(cluster, stack, live, older, planned)):
            continue
        if obstacle := _obstacle(live, older, planned):
            outcome.barred[ref] = f"{need}; and the newer CRD cannot be kept, because {obstacle}"
            continue
        spec = {**older["spec"], "versions": live["spec"]["versions"]}
        if converter_of(older) and not converter_of(live):
            del spec["conversion"]  # These versions were made to need none.
        crds = part.install.phases[Stage.CRDS]
        crds[crds.index(older)] = {**older, "spec": spec}
        outcome.kept[ref] = need


def _need_for(cluster: Cluster, stack: str, live: Obj, older: Obj, planned: Mapping[Ref, Obj]) -> str:
    """Say why the older CRD cannot simply replace the live one, or ""."""
    if accepts_all_of(older, live):
        return ""
    if crd_changes.needs_recreating(live, older):
        return "the older CRD can be restored only by deleting the current one"
    stored = dig(live, "status", "storedVersions", default=[])
    try:
        if stored and stored_kind(older).version not in stored and cluster.contents(live, metadata_only=True):
            return f"its objects are stored as {some(stored)}"
        if converter_of(live) and (written := _written_in_newer(cluster, stack, live, older)):
            return f"{some(written, 3)} was written in an API version that the older CRD lacks"
    except ConverterDown:
        return _UNREADABLE
    harm = next((each for each in judge_crd(cluster, stack, live, older, planned, "") if each.blocks), None)
    if harm and harm.objects == (Ref.of(live),):
        return _UNREADABLE
    return f"the older CRD would break {some(harm.objects, 3)} ({harm.cause.rstrip('.')})" if harm else ""


def _written_in_newer(cluster: Cluster, stack: str, live: Obj, older: Obj) -> Sequence[Ref]:
    """Converting these back could lose fields. The stack's own do not count, as the run writes them again."""
    known, kind = served_versions(older), stored_kind(live)
    newer = {f"{kind.group}/{version}" for version in served_versions(live) if version not in known}
    common = Kind(kind.group, kind.name, crd_changes.common_version(live, older))
    return refs(
        obj
        for obj in (cluster.each(common, metadata_only=True) if newer else ())
        if not owned_by(obj, stack)
        and any(
            e.get("apiVersion") in newer and not e.get("subresource") for e in obj["metadata"].get("managedFields", [])
        )
    )


def _obstacle(live: Obj, older: Obj, planned: Mapping[Ref, Obj]) -> str:
    """Say why the older version cannot run with the live CRD, or ""."""
    now, then = served_versions(live).keys(), served_versions(older).keys()
    if live["spec"]["scope"] != older["spec"]["scope"]:
        return f"its scope is {live['spec']['scope']}"
    if missing := sorted(then - now):
        return f"it does not serve {some(missing)}, which the older controller uses"
    if _converts(live) and (now - then or not converter_of(older)):
        return f"the older controller has no conversion webhook for {some(sorted(now - then or now))}"
    resources = stored_kind(older).among(planned.values())
    rejected = [f"{Ref.of(obj)} ({problem})" for obj in resources for problem in misfits(obj, live)]
    return f"it would reject {some(rejected, 3)}" if rejected else ""


def _converts(crd: Obj) -> bool:
    return converter_of(crd) is not None and len(crd["spec"]["versions"]) > 1


def _keep_unplanned(cluster: Cluster, stack: str, move: Move, planned: Mapping[Ref, Obj], outcome: _Outcome) -> None:
    """Every CRD that only the newer chart has stays, even an empty one."""
    installs = {part.install.name: part.install for part in move.parts}
    dropped = set(move.before.installs if move.before else ()) - installs.keys()
    for found in cluster.each(kinds.CRD, labels=f"{STACK_LABEL}={stack}", metadata_only=True):
        ref, home = Ref.of(found), install_of(found)
        if ref in planned or not owned_by(found, stack) or is_terminating(found):
            continue
        if home in dropped:
            outcome.barred[ref] = f"it would be deleted with {home}, which the older version does not install"
        elif home in installs and (move.is_way_back or ref.name in _kept_before(move)) and (live := cluster.get(ref)):
            if move.is_way_back and (loss := _loss_without_controller(cluster, live)):
                outcome.barred[ref] = loss
            _plan_as_it_is(installs[home], live)
            outcome.kept[ref] = "only the newer chart has it"


def _loss_without_controller(cluster: Cluster, live: Obj) -> str:
    try:
        objects = cluster.contents(live, metadata_only=True)
    except ConverterDown:
        return "its objects need a conversion webhook, which is down now and does not exist in the older version"
    if objects and _converts(live):
        return f"the older controller has no conversion webhook for {some(refs(objects), 3)}"
    held = refs(filter(finalizers_of, objects))
    return f"the older controller would never remove the finalizers of {some(held, 3)}" if held else ""


def _plan_as_it_is(install: Install, live: Obj) -> None:
    """It loses its conversion webhook, since one that never answers stalls the deletion of every namespace."""
    metadata: Obj = {}
    for path, managers in managed.owners_by_field(live).items():
        is_charts = any(map(managed.is_ours, managers)) and not str(path[-1]).startswith("gpu-lifecycle/")
        if is_charts and len(path) == 3 and path[:2] in (("metadata", "labels"), ("metadata", "annotations")):
            managed.put(metadata, path[1:], managed.value_at(live, path))
    spec = {key: value for key, value in live["spec"].items() if key != "conversion"}
    install.phases[Stage.CRDS].append(kinds.CRD.new(name_of(live), metadata=metadata, spec=spec))
    install.kept_crds |= {name_of(live)} if is_kept(live) else set()


def _findings(move: Move, history: History, outcome: _Outcome) -> Iterator[Finding]:
    left = max([*move.running, move.before.version if move.before else history.newest], key=Version)
    if outcome.barred:
        yield Finding(
            "unsupported-upgrade",
            f"{move.addon} cannot go back to {move.wanted}: {left} has passed a point of no return",
            cause=_by_crd("These CRDs prevent the rollback.", outcome.barred),
            fix="Upgrade to a version that fixes your problem. Or save the blocking objects with `gpu-lifecycle "
            f"backup`, and delete them while {left} is still running.",
            objects=tuple(sorted(outcome.barred)),
            addon=move.addon,
        )
        return
    kept = f"The rollback keeps {count(len(outcome.kept), 'newer CRD')}."
    yield Finding(
        "going-back",
        f"{move.addon} goes back from {left} to {move.wanted}, which the stack ran before",
        cause=_by_crd(kept if outcome.kept else "No CRD has to be kept at its newer version.", outcome.kept),
        fix="Nothing.",
        objects=tuple(sorted(outcome.kept)),
        addon=move.addon,
        severity=Severity.INFO,
    )


def _by_crd(heading: str, reasons: Mapping[Ref, str]) -> str:
    return "\n    ".join([heading, *(f"{ref.name}: {reason}." for ref, reason in sorted(reasons.items()))])
