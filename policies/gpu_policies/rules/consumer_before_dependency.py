"""Policy `consumer-before-dependency`.

An operator needs NFD's labels or cert-manager until it has stopped. A pod that restarts needs its ConfigMaps and
Secrets. A queue holds the flavor that it names, so a flavor that is deleted first waits for ever.

This graph breaks it:

    ClusterQueue --> CustomResourceDefinition
    ResourceFlavor --> CustomResourceDefinition    # the queue names the flavor, and has no edge to it
"""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import Graph, Objects
from gpu_lifecycle.ordering.rules import Need, Rule, by_order, same_install
from gpu_lifecycle.teardown.order import Stage


def dependencies(graph: Graph, objects: Objects) -> Iterator[Need]:
    for entry in CATALOG.values():
        for needed in entry.neighbours.requires:
            consequence = (
                f"{entry.name} cannot clean up without {needed}, and the objects that it created would be left behind."
            )
            for provider in references.running(objects, CATALOG[needed]):
                yield from (Need(consumer, provider, consequence) for consumer in references.running(objects, entry))
    for node in objects.of(*kinds.LONG_RUNNING):
        read = (other for other in references.configuration(objects, node) if same_install(node, other))
        yield from by_order(node, read, Stage.CONFIGURATION)
    for node in objects.all:
        consequence = (
            "The first object refers to the second. Their controller would block the deletion of the second, or fail "
            "to clean up after the first."
        )
        yield from (Need(node, other, consequence) for other in references.held_by(objects, node))


RULE = Rule("consumer-before-dependency", "A consumer is deleted before what it depends on.", dependencies)
