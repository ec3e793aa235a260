"""Policy `guarded-crds`.

Deleting a CRD deletes every user's objects of its kind. Something must look for them first, or forbid the deletion.

This graph breaks it:

    CustomResourceDefinition clusterqueues.kueue.x-k8s.io    # outside our components, with no protect
"""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG, serving
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import DRAIN, DYNAMIC, HELM_RELEASE, Graph
from gpu_lifecycle.ordering.rules import Hazard, Rule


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
    charts = {entry.chart.name for entry in CATALOG.values() if entry.controller.crd_groups}
    for node in graph.nodes.values():
        chart = str(node.inputs.get("chart", "")).rpartition("/")[2]
        if node.type == HELM_RELEASE and chart in charts and not (node.protect or node.retained):
            fix = "Set `protect=True` on it, or install the chart with `GpuPlatform`."
            yield Hazard((node,), f"{node} hides the CRDs and hooks of {chart} from the graph", consequence, fix)


RULE = Rule("guarded-crds", "An operator's CRDs are guarded or protected.", hazards=unguarded_crds)
