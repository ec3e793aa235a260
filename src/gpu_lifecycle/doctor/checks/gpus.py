"""GPU nodes on which the vendor has recorded a failure, or which offer fewer GPUs than they have."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.catalog.offers import amounts, offers
from gpu_lifecycle.catalog.operands import operands_of, pods_by_node
from gpu_lifecycle.catalog.symptoms import Gpus, Incident
from gpu_lifecycle.catalog.upgrades import Phase
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Problem, is_blocked
from gpu_lifecycle.install.troubles import live_resources, node_upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, holds, is_terminating, name_of, refs
from gpu_lifecycle.model.scheduling import is_cordoned, is_up
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader

Offers = Sequence[tuple[Obj, dict[str, int]]]  # Nodes, each with the GPUs that it offers.

_UNHEALTHY = Incident(
    "too-few-gpus",
    "Some GPUs are unhealthy",
    "The device plugin has marked them unhealthy, and the kubelet no longer counts them as allocatable.",
    "Read the plugin's log and the node's kernel log. Drain the node, and reset the GPU or reboot. Then delete the "
    "plugin's pod, so that it checks the GPUs again.",
)
_MISSING = Incident(
    "too-few-gpus",
    "Fewer GPUs are allocatable than the node labels report",
    "The device plugin has not registered them: a GPU is lost, the plugin is not running, or its sharing settings "
    "differ from those of feature discovery.",
    "List the GPUs on the node, for example with `gpu-lifecycle verify --local`. If one is lost, drain and reboot the "
    "node. Otherwise restart the pods of the plugin and of feature discovery there.",
)


def takes_work(node: Obj) -> bool:
    return is_up(node) and not is_cordoned(node)


def gpu_nodes(reader: Reader) -> Iterator[tuple[Entry, Gpus, Offers]]:
    """Each vendor, with the nodes that have its GPUs by their labels or by what they offer, and what that is."""
    nodes = list(reader.each(kinds.NODE))
    for entry in CATALOG.values():
        if gpus := entry.checks.gpus:
            yield entry, gpus, _offers(reader, gpus, nodes)


def _offers(reader: Reader, gpus: Gpus, nodes: Sequence[Obj]) -> Offers:
    offered = offers(reader, gpus, nodes)
    return [(node, offered.get(name_of(node), {})) for node in nodes if gpus.on_node(node) or name_of(node) in offered]


def _vendors(diagnosis: Diagnosis) -> Iterator[tuple[Entry, Gpus, list[Obj], Offers]]:
    """With neither a resource nor an operator of the vendor's, the labels on the nodes are only left over."""
    for entry in CATALOG.values():
        if (gpus := entry.checks.gpus) and ((resources := live_resources(diagnosis, entry)) or diagnosis.homes(entry)):
            nodes = [node for node in diagnosis.snapshot.each(kinds.NODE) if not is_terminating(node)]
            yield entry, gpus, resources, _offers(diagnosis.snapshot, gpus, nodes)


def incidents(diagnosis: Diagnosis, known: Sequence[Problem]) -> Iterator[Problem]:
    named: dict[Ref, set[str]] = defaultdict(set)
    for problem in known:
        for ref in problem.finding.objects:
            named[ref].add(problem.finding.id)
    for entry, gpus, resources, nodes in _vendors(diagnosis):
        if not resources:
            continue
        unsettled = _unsettled(diagnosis, entry, gpus, resources)
        alike: dict[Incident, list[tuple[Obj, str]]] = defaultdict(list)
        for node, offered in nodes:
            told, recorded = named[Ref.of(node)], list(gpus.incidents(resources, node))
            is_told_empty = "node-without-gpus" in told
            # That finding gives a failed change of layout as its cause.
            is_cause = is_told_empty and (shortage := gpus.shortage(node)) is not None and shortage.has_failed
            for incident in (each for each in recorded if each.id not in told and not is_cause):
                alike[incident].append((node, ""))
            is_settled = is_up(node) and name_of(node) not in unsettled and not (recorded or is_told_empty)
            if is_settled and (lack := _lack(gpus, resources, node, offered)):
                alike[lack[0]].append((node, lack[1]))
        for incident, own in alike.items():
            subject = name_of(own[0][0]) if len(own) == 1 else count(len(own), "node")
            figures = some((f"{name_of(node)} has {figure}" for node, figure in own if figure), 3)
            cause = f"{incident.cause} {figures}." if figures else incident.cause
            objects = refs(node for node, _ in own)
            finding = Finding(incident.id, f"{incident.summary} on {subject}", cause, incident.fix, objects, entry.name)
            yield Problem(finding, namespaces=diagnosis.homes(entry))


def _unsettled(diagnosis: Diagnosis, entry: Entry, gpus: Gpus, resources: Sequence[Obj]) -> set[str]:
    """The nodes whose driver is being replaced, or whose plugin is not ready. Other checks judge those."""
    upgrades = node_upgrades(diagnosis, entry, resources)
    pods = pods_by_node(diagnosis.snapshot, filter(gpus.is_plugin, operands_of(diagnosis.snapshot, resources)))
    busy = {each.node for each in upgrades if each.phase in (Phase.ACTIVE, Phase.STALLED, Phase.FAILED)}
    return busy | {name for name, pod in pods.items() if is_terminating(pod) or not holds(pod, "Ready")}


def _lack(gpus: Gpus, resources: Sequence[Obj], node: Obj, offered: Mapping[str, int]) -> tuple[Incident, str] | None:
    promised, capacity = gpus.promised(node, offered), amounts(node, gpus, "capacity")
    if promised is None:
        return None
    promised = promised if gpus.should_offer(resources, node) else {}
    # A kubelet keeps the capacity of a resource that was withdrawn for some minutes, with none of it allocatable.
    registered = {name: number for name, number in capacity.items() if name in offered or name in promised}
    for incident, wanted in ((_UNHEALTHY, registered), (_MISSING, promised)):
        short = [f"{has} of {n} {name}" for name, n in sorted(wanted.items()) if (has := offered.get(name, 0)) < n]
        if short:
            return incident, " and ".join(short)
    return None


def nothing_usable(diagnosis: Diagnosis, known: Sequence[Problem]) -> Iterator[Problem]:
    """Each node's state can be passing or meant, and still leave no GPU that a pod could get."""
    for entry, gpus, resources, nodes in _vendors(diagnosis):
        homes = diagnosis.homes(entry)
        if any(takes_work(node) and offered for node, offered in nodes) or is_blocked(homes, known):
            continue
        meant = [
            node
            for node, offered in nodes
            if offered or not resources or not is_up(node) or gpus.should_offer(resources, node) or gpus.shortage(node)
        ]
        states = (f"{name_of(node)} {hindrance(node) or 'offers none'}" for node in meant)
        finding = Finding(
            "no-usable-gpu",
            f"No schedulable node offers {gpus.resource}",
            cause=f"{some(states, 3)}.",
            fix=(
                "If an install, an upgrade or a change of GPU partitioning is in progress, let it finish. Otherwise "
                "bring the nodes back or uncordon them."
            )
            if resources
            else f"Create a {entry.checks.status_kinds[0].name}. The operator is running, but none exists.",
            objects=refs(meant),
            addon=entry.name,
        )
        yield from (Problem(each, namespaces=homes) for each in finding.if_any_objects())


def no_gpu_node(diagnosis: Diagnosis, known: Sequence[Problem]) -> Iterator[Problem]:
    """Only a warning, since an autoscaler may have emptied the GPU pools."""
    if any(nodes for *_, nodes in gpu_nodes(diagnosis.snapshot)):
        return
    for entry, gpus, resources, _ in _vendors(diagnosis):
        homes = diagnosis.homes(entry)
        if resources and not any(problem.concerns(home) for problem in known for home in homes):
            finding = Finding(
                "no-usable-gpu",
                f"{entry.name} is installed, but no node has a GPU",
                cause=f"No node offers {gpus.resource}, and NFD has labelled none as having such a device.",
                fix="Nothing, if the GPU pools are scaled to zero. Otherwise bring the GPU nodes back, and check that "
                "NFD's worker runs on them.",
                objects=refs(resources),
                addon=entry.name,
                severity=Severity.WARNING,
            )
            yield Problem(finding, namespaces=homes)


def hindrance(node: Obj) -> str:
    """Say why a node takes no work, or return ""."""
    return "is not Ready" if not is_up(node) else "is cordoned" if is_cordoned(node) else ""
