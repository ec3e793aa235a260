"""The checks of a change to a vendor's resources: whether they can work, and what they do to the nodes' drivers."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.catalog.upgrades import NodeUpgrade, Phase
from gpu_lifecycle.install.field_changes import ChangedField, changed_paths, described
from gpu_lifecycle.install.transitions import Pair, Transition
from gpu_lifecycle.install.troubles import live_resources, node_upgrades, upgrade_troubles
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity, change_id
from gpu_lifecycle.model.managed import put, value_at, would_change
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of, refs
from gpu_lifecycle.model.ownership import owned_by
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.teardown.liveness import Liveness, State

# By namespace, the findings on the workloads whose pods the cluster refuses.
Refusals = Callable[[str], Sequence[Finding]]


def vendor_findings(
    reader: Reader, stack: str, main: Transition, parts: Sequence[Transition], refusals: Refusals = lambda namespace: ()
) -> Iterator[Finding]:
    """`parts` are all the installs of one add-on, and `main` is that of its own controller."""
    entry, changing = main.install.entry, [pair for part in parts for pair in part.changing]
    planned = [obj for obj in main.install.objects if Kind.of(obj) in entry.checks.status_kinds]
    touched = {Ref.of(obj) for obj in planned} - {Ref.of(pair.planned) for pair in main.pairs if not pair.changes}
    if not entry.checks.gpus or not (changing or touched):
        return
    live = live_resources(Liveness(reader), entry)
    # The stack's own are replaced or dropped, and those of a release that it adopts are replaced.
    others = [obj for obj in live if not owned_by(obj, stack) and Ref.of(obj) not in map(Ref.of, planned)]
    for finding in entry.checks.misfits(reader, [*planned, *others]):
        severity = Severity.WARNING if touched.isdisjoint(finding.objects) else finding.severity
        yield replace(finding, addon=entry.name, severity=severity)
    if main.pairs:
        upgrades = _stall_refused(node_upgrades(Liveness(reader), entry, live, main.install.timeout), refusals)
        # This very change may be the cure.
        yield from (replace(each, severity=Severity.WARNING) for each in upgrade_troubles(entry, upgrades))
        if _new_causes(main) or not all(_only_paces(entry, pair) for pair in changing):
            yield from _active_upgrade(reader, entry, upgrades)
        elif changing:
            yield from _started_upgrade(reader, main, live, upgrades)


def _stall_refused(upgrades: Sequence[NodeUpgrade], refusals: Refusals) -> list[NodeUpgrade]:
    homes = sorted({ref.namespace for each in upgrades for ref in each.lacks_pod_of})
    refused = {ref: found for home in homes for found in refusals(home) if found.blocks for ref in found.objects}

    def judged(each: NodeUpgrade) -> NodeUpgrade:
        if found := next((refused[ref] for ref in each.lacks_pod_of if ref in refused), None):
            state = f"{each.state}, and its driver's pod is refused: {found.cause}"
            return NodeUpgrade(each.node, Phase.STALLED, state, found.fix)
        return each

    return [judged(each) if each.phase in (Phase.ACTIVE, Phase.QUEUED) else each for each in upgrades]


def _only_paces(entry: Entry, pair: Pair) -> bool:
    """Tell whether nothing but the upgrade policy changes, which is how an upgrade is started, paused or freed."""
    if (path := entry.upgrades.policies.get(Kind.of(pair.planned))) is None:
        return False
    rest = deepcopy(pair.planned)
    put(rest, path, value_at(pair.live, path))
    return not would_change(rest, pair.live, "spec")


def _active_upgrade(reader: Reader, entry: Entry, upgrades: Sequence[NodeUpgrade]) -> Iterator[Finding]:
    is_held_up = any(each.phase in (Phase.FAILED, Phase.STALLED) for each in upgrades)
    moving = [
        each for each in upgrades if each.phase is Phase.ACTIVE or (each.phase is Phase.QUEUED and not is_held_up)
    ]
    if moving:
        # With its controller down, the wait would never end, and the change may be what brings that back.
        liveness, is_loader = Liveness(reader), entry.upgrades.is_loader
        health = liveness.of_others(entry)
        if is_loader and (loaders := list(filter(is_loader, liveness.workloads()))):
            health = min(health, liveness.of_healthiest(loaders), key=lambda each: each.state)
        is_stopped = health.state <= State.STOPPED
        yield Finding(
            "driver-upgrade-active",
            f"{entry.name} is upgrading the driver on {count(len(moving), 'node')}",
            cause=f"A change now could leave them drained or without a driver: {some(moving)}.",
            fix=f"The upgrade cannot continue until its controllers are running: {health.reason}."
            if is_stopped
            else "Wait until the driver upgrade has finished.",
            objects=tuple(kinds.NODE.named(each.node) for each in moving),
            addon=entry.name,
            severity=Severity.WARNING if is_stopped else Severity.BLOCKER,
        )


def _started_upgrade(
    reader: Reader, transition: Transition, live: Sequence[Obj], before: Sequence[NodeUpgrade]
) -> Iterator[Finding]:
    """The driver's change has passed its gate already, so this only warns of what a new policy sets going."""
    rules, causes = transition.install.entry.upgrades, {Ref.of(p.planned): p.planned for p in transition.changing}
    paced = deepcopy(list(live))
    for obj in (each for each in paced if Ref.of(each) in causes):
        put(obj, path := rules.policies[Kind.of(obj)], value_at(causes[Ref.of(obj)], path))
    started = {each.node for each in before if each.phase is Phase.MANUAL}
    started &= {each.node for each in rules.progress(reader, paced) if each.phase is not Phase.MANUAL}
    if rules.rollout and started:
        nodes, pods = rules.rollout.exposed(reader, transition.install.objects, paced)
        nodes, pods = [n for n in nodes if name_of(n) in started], [p for p in pods if p["spec"]["nodeName"] in started]
        paths = [(pair, changed_paths(pair.planned, pair.live, "spec")) for pair in transition.changing]
        fields = [field for pair, own in paths for field in described(pair, own, Secrets())]
        for finding in _rollout(reader, transition, fields, nodes, pods):
            yield replace(finding, severity=Severity.WARNING, fix="Nothing.") if finding.blocks else finding


def _new_causes(transition: Transition) -> list[Obj]:
    rollout, existing = transition.install.entry.upgrades.rollout, {Ref.of(pair.planned) for pair in transition.pairs}
    objects = transition.install.objects if rollout and existing else ()
    return [obj for obj in objects if rollout and rollout.is_started_by(obj) and Ref.of(obj) not in existing]


def rollout_findings(reader: Reader, transition: Transition, secrets: Secrets) -> Iterator[Finding]:
    if not (rollout := transition.install.entry.upgrades.rollout):
        return
    pairs = [Pair(obj, {**obj, "spec": None}, changes=True) for obj in _new_causes(transition)]
    causes = [pair.planned for pair in pairs]
    fields = [field for pair in pairs for field in described(pair, [("spec",)], secrets)]
    for pair in transition.changing:
        sections = rollout.fields(pair.planned, pair.live)
        if paths := [path for section in sections for path in changed_paths(pair.planned, pair.live, *section)]:
            causes += [pair.planned, pair.live]
            fields += described(pair, paths, secrets)
    if causes:
        yield from _rollout(reader, transition, fields, *rollout.exposed(reader, transition.install.objects, causes))


def _rollout(
    reader: Reader, transition: Transition, fields: Sequence[ChangedField], nodes: Sequence[Obj], pods: Sequence[Obj]
) -> Iterator[Finding]:
    rollout, install = transition.install.entry.upgrades.rollout, transition.install
    if rollout and nodes:
        skipped = set(map(name_of, nodes)).intersection(rollout.skipped(reader, install.objects))
        nodes = [node for node in nodes if name_of(node) not in skipped]
        pods = [pod for pod in pods if pod["spec"]["nodeName"] not in skipped]
        yield Finding(
            "driver-rollout",
            f"The change restarts {rollout.subject} on {count(len(nodes), 'node')}, "
            + (f"where it is used by {count(len(pods), 'running pod')}" if pods else "and no pod uses it"),
            cause=f"It changes {some((f'{field} in {field.ref}' for field in fields), 10)}."
            + (" Those pods would be evicted, or lose their GPUs or volumes." if pods else "")
            + (f" The operator skips {some(sorted(skipped))}." if skipped else ""),
            fix="Pin those fields to their current values, or wait until the pods have ended." if pods else "Nothing.",
            objects=(*refs(nodes), *refs(pods)),
            addon=install.name,
            severity=Severity.BLOCKER if pods else Severity.INFO,
            change=change_id(sorted(field.identity for field in fields)),
        )
        hindrances = rollout.hindrances(reader, install.objects, nodes, pods) if pods else ()
        yield from (replace(each, addon=install.name) for each in hindrances)
