"""Policy `controller-before-rbac`.

A controller that loses its rights while it still runs can no longer finalize anything, and cannot clean up as it stops.

This graph breaks it:

    Deployment --> ServiceAccount
    ClusterRoleBinding --> ClusterRole             # it names the account, and the Deployment has no edge to either
"""

from collections.abc import Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import Graph, Objects
from gpu_lifecycle.ordering.rules import Need, Rule, by_order, same_install
from gpu_lifecycle.teardown.order import Stage


def permissions(graph: Graph, objects: Objects) -> Iterator[Need]:
    for node in objects.of(*kinds.LONG_RUNNING):
        granted = (other for other in references.permissions(objects, node) if same_install(node, other))
        yield from by_order(node, granted, Stage.WORKLOADS)


RULE = Rule("controller-before-rbac", "A workload is deleted before its account, bindings and roles.", permissions)
