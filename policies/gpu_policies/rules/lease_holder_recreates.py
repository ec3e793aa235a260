"""Policy `lease-holder-recreates`.

In a rolling update the old pod keeps the Lease until the new one is ready, which needs the Lease. So it never ends.

This graph breaks it:

    Deployment gpustack-operator-worker            # with the default strategy, RollingUpdate
"""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import dig
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import Graph
from gpu_lifecycle.ordering.rules import Hazard, Rule


def rolling_lease_holders(graph: Graph) -> Iterator[Hazard]:
    for objects in graph.clusters:
        for entry in (entry for entry in CATALOG.values() if entry.controller.install_lease):
            for node in references.running(objects, entry):
                if node.kind == kinds.DEPLOYMENT and dig(node.obj, "spec", "strategy", "type") != "Recreate":
                    yield Hazard(
                        (node,),
                        f"{node} holds the Lease {entry.controller.install_lease}, "
                        "and its strategy is not known to be Recreate",
                        "In a rolling update the old pod keeps the Lease, so the new one never becomes ready.",
                        "Set `spec.strategy.type: Recreate`.",
                    )


RULE = Rule(
    "lease-holder-recreates",
    "A worker that holds an install Lease uses the Recreate strategy.",
    hazards=rolling_lease_holders,
    stops_destroy=False,
)
