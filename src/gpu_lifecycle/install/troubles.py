"""What keeps a vendor's GPUs from working. `up`, `doctor` and `verify` all ask here, and so give the same answer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.catalog.shortages import shortage_findings
from gpu_lifecycle.catalog.upgrades import NodeUpgrade, Phase
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.teardown.liveness import Liveness

# By phase: the finding's id, its summary, what that means, and its severity.
_UPGRADES = {
    Phase.FAILED: (
        "driver-upgrade-failed",
        "{addon}'s driver upgrade has failed on {nodes}",
        "The operator does not retry, and a failed node blocks the upgrade of the others",
        Severity.BLOCKER,
    ),
    Phase.STALLED: (
        "driver-upgrade-stalled",
        "{addon}'s driver upgrade is stuck on {nodes}",
        "The operator waits with no timeout",
        Severity.BLOCKER,
    ),
    Phase.MANUAL: (
        "driver-upgrade-manual",
        "{addon}'s driver awaits a manual step on {nodes}",
        "Automatic upgrades are off, so the operator leaves them as they are",
        Severity.WARNING,
    ),
    Phase.SKIPPED: (
        "driver-upgrade-skipped",
        "{addon}'s driver upgrade skips {nodes}",
        "They keep their old driver",
        Severity.INFO,
    ),
}
_LOOK = (
    "Read the events of the driver's pod, or of the DaemonSet that should create it. Correct the stack file, and run "
    "`up`."
)
TROUBLE_IDS = frozenset(
    {"conflicting-resources", "runtime-class-conflict", "node-without-gpus", *(row[0] for row in _UPGRADES.values())}
)


def live_resources(liveness: Liveness, entry: Entry) -> list[Obj]:
    return [
        obj for kind in entry.checks.status_kinds for obj in liveness.reader.each(kind) if not liveness.is_leaving(obj)
    ]


def node_upgrades(liveness: Liveness, entry: Entry, resources: Sequence[Obj], patience: float = 0) -> list[NodeUpgrade]:
    """A node is stalled once it has had no driver for the catalog's timeout, or for `patience` if that is longer."""

    def judged(each: NodeUpgrade) -> NodeUpgrade:
        if not each.unready_since or liveness.age(each.unready_since) < max(entry.timeout, patience):
            return each
        return NodeUpgrade(each.node, Phase.STALLED, f"{each.state}, with no driver since {each.unready_since}", _LOOK)

    return list(map(judged, entry.upgrades.progress(liveness.reader, resources)))


def troubles(liveness: Liveness, entry: Entry, patience: float = 0) -> Iterator[Finding]:
    if entry.checks.gpus and (resources := live_resources(liveness, entry)):
        yield from (replace(each, addon=entry.name) for each in entry.checks.misfits(liveness.reader, resources))
        upgrades = node_upgrades(liveness, entry, resources, patience)
        yield from upgrade_troubles(entry, upgrades)
        busy = {each.node for each in upgrades if each.phase in (Phase.ACTIVE, Phase.STALLED, Phase.FAILED)}
        yield from (
            replace(each, addon=entry.name)
            for each in shortage_findings(liveness.reader, entry.checks.gpus, resources, busy, liveness.is_overdue)
        )


def upgrade_troubles(entry: Entry, upgrades: Iterable[NodeUpgrade]) -> Iterator[Finding]:
    alike: dict[tuple[Phase, str], list[NodeUpgrade]] = defaultdict(list)
    for upgrade in upgrades:
        alike[upgrade.phase, upgrade.step].append(upgrade)
    return (_finding(entry, phase, step, nodes) for (phase, step), nodes in alike.items() if phase in _UPGRADES)


def _finding(entry: Entry, phase: Phase, step: str, upgrades: Sequence[NodeUpgrade]) -> Finding:
    finding_id, summary, meaning, severity = _UPGRADES[phase]
    summary = summary.format(addon=entry.name, nodes=count(len(upgrades), "node"))
    nodes = tuple(sorted(kinds.NODE.named(each.node) for each in upgrades))
    return Finding(finding_id, summary, f"{meaning}: {some(upgrades)}.", step, nodes, entry.name, severity)
