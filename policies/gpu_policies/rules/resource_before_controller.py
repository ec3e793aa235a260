"""Policy `resource-before-controller`.

Only its controller takes a finalizer off. If the controller goes first, the resource never finishes deleting. If the
CRD goes first, the resource is deleted with it, unchecked.

This graph breaks it:

    ClusterQueue --> CustomResourceDefinition
    Deployment                                     # Kueue's controller, to which the queue has no edge
"""

from collections.abc import Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import Graph, Objects
from gpu_lifecycle.ordering.rules import Need, Rule, by_order
from gpu_lifecycle.teardown.order import Stage


def custom_resources(graph: Graph, objects: Objects) -> Iterator[Need]:
    for kind in dict.fromkeys(node.kind for node in objects.all if not kinds.is_built_in(node.kind)):
        controllers = references.controllers(objects, kind)
        for node in objects.of(kind):
            yield from by_order(node, controllers, Stage.RESOURCES)
            yield from by_order(node, [objects.definitions.get(kind)], Stage.CRDS)


RULE = Rule(
    "resource-before-controller",
    "A custom resource is deleted before its controller and its CRD.",
    custom_resources,
)
