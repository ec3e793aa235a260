"""Policy `registration-before-backend`.

The API server calls a webhook for every request that it matches, and an APIService for every discovery. If the backend
goes first, a fail-closed webhook refuses those requests, and a dead APIService holds namespaces in Terminating.

This graph breaks it:

    ValidatingWebhookConfiguration --> Service
    Deployment                                     # the Service selects it, and the webhook has no edge to it
"""

from collections.abc import Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import Graph, Objects
from gpu_lifecycle.ordering.rules import Need, Rule, by_order
from gpu_lifecycle.teardown.order import Stage


def registrations(graph: Graph, objects: Objects) -> Iterator[Need]:
    for node in objects.of(*kinds.REGISTRATIONS):
        yield from by_order(node, references.backends(graph, objects, node), Stage.REGISTRATIONS)


RULE = Rule(
    "registration-before-backend",
    "A webhook configuration or APIService is deleted before its Service and workload.",
    registrations,
)
