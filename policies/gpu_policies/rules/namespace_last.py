"""Policy `namespace-last`.

Deleting a namespace deletes all in it at once, the controller along with the resources that it has to finalize.

This graph breaks it:

    Namespace
    Deployment                                     # it names the namespace as text, which makes no edge
"""

from collections.abc import Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering.graph import Graph, Objects
from gpu_lifecycle.ordering.rules import Need, Rule, by_order
from gpu_lifecycle.teardown.order import Stage


def namespaces(graph: Graph, objects: Objects) -> Iterator[Need]:
    for node in objects.all:
        yield from by_order(node, objects.named(kinds.NAMESPACE, node.ref.namespace), Stage.NAMESPACES)


RULE = Rule("namespace-last", "A namespace is deleted after all that is in it.", namespaces)
