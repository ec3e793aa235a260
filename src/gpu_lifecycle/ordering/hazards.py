"""This module finds the faults in a resource graph that break a cluster whatever the delete order is."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpu_lifecycle.catalog import CATALOG, serving
from gpu_lifecycle.catalog.entry import Role
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, annotations_of, dig
from gpu_lifecycle.model.releases import hook_events
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import matches
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import (
    DRAIN,
    DYNAMIC,
    GATE,
    HELM_RELEASE,
    PREFLIGHT,
    REAPER,
    RESIDUE_CHECK,
    Graph,
    Node,
)

_SYSTEM_NAMESPACE = {"kubernetes.io/metadata.name": "kube-system"}
_WORKLOAD_GROUPS = {"", "apps", "batch", "*"}


@dataclass(frozen=True)
class Hazard:
    """A hazard is a fault in the graph, with the nodes at fault, what it would lead to, and how to fix it."""

    nodes: tuple[Node, ...]
    summary: str
    consequence: str
    fix: str


def missing_guards(graph: Graph) -> Iterator[Hazard]:
    if graph.stored:
        return  # A failed run leaves some out, and each destructive step makes its own checks.
    present = {(node.guard, node.install) for node in graph.nodes.values() if node.guard}
    members = {node.install: node for node in graph.nodes.values() if node.install and node.obj}
    for install, member in sorted(members.items()):
        wanted = [(PREFLIGHT, ""), (RESIDUE_CHECK, install), (REAPER, install), (DRAIN, install), (GATE, "")]
        for guard, _ in (each for each in wanted if each not in present):
            yield Hazard(
                (member,),
                f"{member} belongs to {install}, which has no {guard}",
                "Without it, a teardown can delete users' objects or leave finalizers and webhooks behind.",
                "Build the install with `GpuPlatform`, which makes every guard.",
            )


def _is_exclusive(node: Node) -> bool:
    entry = serving(node.kind.group)
    return (
        node.kind in (*kinds.REGISTRATIONS, kinds.CSI_DRIVER)
        or (entry is not None and entry.role is Role.OPERATOR and node.kind in entry.drain_order)
        or (node.kind == kinds.DAEMON_SET and bool(dig(node.obj, "spec", "template", "spec", "hostNetwork")))
        or (node.kind in kinds.LONG_RUNNING and any(each.is_controller(node.obj) for each in CATALOG.values()))
    )


def overlapping_copies(graph: Graph) -> Iterator[Hazard]:
    fix = "Set `delete_before_replace=True` on it."
    for objects in () if graph.stored else graph.clusters:
        for node in (node for node in objects.all if not node.delete_before_replace):
            is_autonamed = "pulumi.com/autonamed" in annotations_of(node.obj) or "generateName" in node.obj["metadata"]
            # Unless told otherwise, pulumi-kubernetes deletes first where the name is fixed.
            if is_autonamed and _is_exclusive(node):
                consequence = "Two copies would run at once and fight over the same requests, objects or nodes."
                yield Hazard((node,), f"{node} would be replaced while its old copy still exists", consequence, fix)
            elif not is_autonamed and node.delete_before_replace is False:
                consequence = (
                    "The new copy has the old one's name, so deleting the old one would delete the live object."
                )
                yield Hazard((node,), f"{node} would be created again before its old copy is deleted", consequence, fix)


def hook_jobs(graph: Graph) -> Iterator[Hazard]:
    for objects in graph.clusters:
        for node in objects.of(kinds.JOB, kinds.POD):
            if events := hook_events(node.obj):
                yield Hazard(
                    (node,),
                    f"{node} is a Helm hook ({some(sorted(events))}), and would be applied as an ordinary object",
                    "It would run at install time. A delete hook would then clean up the live install.",
                    "Leave it out (`helm template --no-hooks`), and do its work in the order of the graph.",
                )


def unguarded_crds(graph: Graph) -> Iterator[Hazard]:
    drained = {node for drain in graph.guards(DRAIN) for node in graph.edges(drain)}
    consequence = "Deleting a CRD deletes every user's objects of its kind, and hangs on their finalizers."
    for objects in graph.clusters:
        for kind, node in objects.definitions.items():
            if node.type.startswith(DYNAMIC) or node.protect or node.retained or node in drained:
                continue
            controllers = references.controllers(objects, kind)
            if controllers or serving(kind.group):
                operator = f" of {controllers[0]}" if controllers else ""
                fix = "Set `protect=True` on it, or install the operator with `GpuPlatform`."
                yield Hazard((node, *controllers[:1]), f"Nothing guards {node}{operator}", consequence, fix)
    charts = {entry.chart for entry in CATALOG.values() if entry.crd_groups}
    for node in graph.nodes.values():
        chart = str(node.inputs.get("chart", "")).rpartition("/")[2]
        if node.type == HELM_RELEASE and chart in charts and not (node.protect or node.retained):
            fix = "Set `protect=True` on it, or install the chart with `GpuPlatform`."
            yield Hazard((node,), f"{node} hides the CRDs and hooks of {chart} from the graph", consequence, fix)


def duplicates(graph: Graph) -> Iterator[Hazard]:
    for objects in graph.clusters:
        for entry in (entry for entry in CATALOG.values() if entry.role in (Role.NFD, Role.KUEUE)):
            found = sorted(references.running(objects, entry), key=str)
            for other in found[1:]:
                yield Hazard(
                    (found[0], other),
                    f"{found[0]} and {other} both run {entry.name}",
                    "They would undo each other's work, and removing either would take the CRDs that both use.",
                    "Keep one. Turn the other off in the values of the chart that bundles it.",
                )


def rolling_lease_holders(graph: Graph) -> Iterator[Hazard]:
    for objects in graph.clusters:
        for entry in (entry for entry in CATALOG.values() if entry.install_lease):
            for node in references.running(objects, entry):
                if node.kind == kinds.DEPLOYMENT and dig(node.obj, "spec", "strategy", "type") != "Recreate":
                    yield Hazard(
                        (node,),
                        f"{node} holds the Lease {entry.install_lease}, and its strategy is not known to be Recreate",
                        "In a rolling update the old pod keeps the Lease, so the new one never becomes ready.",
                        "Set `spec.strategy.type: Recreate`.",
                    )


def _covers_system(hook: Obj) -> bool:
    return (
        hook.get("failurePolicy") != "Ignore"
        and matches(hook.get("namespaceSelector") or {}, _SYSTEM_NAMESPACE)
        and matches(hook.get("objectSelector") or {}, {})
        and any(
            _WORKLOAD_GROUPS.intersection(rule.get("apiGroups", [])) and rule.get("scope") != "Cluster"
            for rule in hook.get("rules") or []
        )
    )


def system_webhooks(graph: Graph) -> Iterator[Hazard]:
    for objects in graph.clusters:
        for node in objects.of(*kinds.WEBHOOKS):
            if hooks := [hook.get("name") for hook in node.obj.get("webhooks") or [] if _covers_system(hook)]:
                yield Hazard(
                    (node,),
                    f"{node} fails closed over kube-system: {some(hooks)}",
                    "While its backend is down, those requests fail there too, which can stop the cluster's repair.",
                    "Exclude kube-system with a `namespaceSelector`, or set `failurePolicy: Ignore`.",
                )
