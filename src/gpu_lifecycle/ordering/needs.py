"""This module lists the edges that a graph needs: what must be deleted before what, and what breaks otherwise."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering import references
from gpu_lifecycle.ordering.graph import DRAIN, GATE, GUARDS, PREFLIGHT, REAPER, RESIDUE_CHECK, Graph, Node, Objects
from gpu_lifecycle.teardown.order import Stage, stage_of


@dataclass(frozen=True)
class Need:
    """A need says that `first` must be deleted before `second`, and what happens otherwise."""

    first: Node
    second: Node
    consequence: str


def _by_order(one: Node, others: Iterable[Node | None], because: Stage) -> Iterator[Need]:
    """Yield a need between `one` and each other node, in the direction that the delete order gives."""
    for other in filter(None, others):
        first, second = sorted((one, other), key=lambda node: (GUARDS.get(node.guard) or stage_of(node.kind)).rank)
        yield Need(first, second, because.value)


def _same_install(one: Node, other: Node) -> bool:
    """Rule out pairs from two of our installs. Their tiers order those, not a pull Secret that they share."""
    return one.install == other.install or not (one.install and other.install)


def registrations(graph: Graph, objects: Objects) -> Iterator[Need]:
    for node in objects.of(*kinds.REGISTRATIONS):
        yield from _by_order(node, references.backends(graph, objects, node), Stage.REGISTRATIONS)


def custom_resources(graph: Graph, objects: Objects) -> Iterator[Need]:
    for kind in dict.fromkeys(node.kind for node in objects.all if not kinds.is_built_in(node.kind)):
        controllers = references.controllers(objects, kind)
        for node in objects.of(kind):
            yield from _by_order(node, controllers, Stage.RESOURCES)
            yield from _by_order(node, [objects.definitions.get(kind)], Stage.CRDS)


def permissions(graph: Graph, objects: Objects) -> Iterator[Need]:
    for node in objects.of(*kinds.LONG_RUNNING):
        granted = (other for other in references.permissions(objects, node) if _same_install(node, other))
        yield from _by_order(node, granted, Stage.WORKLOADS)


def dependencies(graph: Graph, objects: Objects) -> Iterator[Need]:
    for entry in CATALOG.values():
        for needed in entry.requires:
            consequence = f"{entry.name} cannot clean up without {needed}, and what it made would stay behind."
            for provider in references.running(objects, CATALOG[needed]):
                yield from (Need(consumer, provider, consequence) for consumer in references.running(objects, entry))
    for node in objects.of(*kinds.LONG_RUNNING):
        read = (other for other in references.configuration(objects, node) if _same_install(node, other))
        yield from _by_order(node, read, Stage.CONFIGURATION)
    for node in objects.all:
        consequence = (
            "The first names the second: their controller would hold the second, or fail to clean up after the first."
        )
        yield from (Need(node, other, consequence) for other in references.held_by(objects, node))


def namespaces(graph: Graph, objects: Objects) -> Iterator[Need]:
    for node in objects.all:
        yield from _by_order(node, objects.named(kinds.NAMESPACE, node.ref.namespace), Stage.NAMESPACES)


def guards(graph: Graph, objects: Objects) -> Iterator[Need]:
    by_install = {(node.guard, node.install): node for node in graph.nodes.values() if node.guard}
    for node in (node for node in objects.all if node.install):
        reaper = [REAPER] if node.kind in (*kinds.LONG_RUNNING, kinds.CRD) else []
        for name in (DRAIN, RESIDUE_CHECK, *reaper):
            yield from _by_order(node, [by_install.get((name, node.install))], GUARDS[name])
    for install in sorted({node.install for node in objects.all} - {""}):
        for own, stacks in ((DRAIN, GATE), (RESIDUE_CHECK, PREFLIGHT)):
            if guard := by_install.get((own, install)):
                yield from _by_order(guard, [by_install.get((stacks, ""))], GUARDS[stacks])
