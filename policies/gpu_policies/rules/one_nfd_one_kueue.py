"""Policy `one-nfd-one-kueue`.

Two copies undo each other's work, and removing either takes the CRDs that both use. Charts bundle them by default.

This graph breaks it:

    Deployment nfd/nfd-master
    Deployment gpu-operator/nfd-master             # the copy that NVIDIA's chart bundles
"""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Role
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import Graph
from gpu_lifecycle.ordering.rules import Hazard, Rule


def duplicates(graph: Graph) -> Iterator[Hazard]:
    for objects in graph.clusters:
        for entry in (entry for entry in CATALOG.values() if entry.role in (Role.NFD, Role.KUEUE)):
            found = sorted(references.running(objects, entry), key=str)
            for other in found[1:]:
                yield Hazard(
                    (found[0], other),
                    f"{found[0]} and {other} both run {entry.name}",
                    "They would undo each other's work, and removing either would delete the CRDs that both use.",
                    "Keep one. Turn the other off in the values of the chart that bundles it.",
                )


RULE = Rule("one-nfd-one-kueue", "A cluster has one NFD and one Kueue.", hazards=duplicates, stops_destroy=False)
