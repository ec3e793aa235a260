"""This module defines what a policy is made of, and reports its violations. The policies are in `gpu_policies`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.ordering.graph import GUARDS, Graph, Node, Objects, name_in
from gpu_lifecycle.teardown.order import Stage, stage_of

VIOLATION, ADVISORY = "policy-violation", "policy-advisory"
POLICY_WAIVERS = "policyWaivers"  # The gate's input that lists the installs whose violations the stack file waives.


@dataclass(frozen=True)
class Need:
    """A need says that `first` must be deleted before `second`, and what happens otherwise."""

    first: Node
    second: Node
    consequence: str


@dataclass(frozen=True)
class Hazard:
    """A hazard is a fault in the graph, with the nodes at fault, what it would lead to, and how to fix it."""

    nodes: tuple[Node, ...]
    summary: str
    consequence: str
    fix: str


@dataclass(frozen=True)
class Violation:
    """A violation is a hazard that a rule has found, with whether it blocks the run."""

    rule: "Rule"
    hazard: Hazard
    blocks: bool

    @property
    def message(self) -> str:
        return f"{self.hazard.summary}. {self.hazard.consequence} {self.hazard.fix}"

    @property
    def finding(self) -> Finding:
        nodes = self.hazard.nodes
        return Finding(
            VIOLATION if self.blocks else ADVISORY,
            f"{self.rule.name}: {self.hazard.summary}",
            cause=self.hazard.consequence,
            fix=self.hazard.fix,
            objects=tuple(node.ref for node in nodes if node.obj),
            addon=nodes[0].install,
            severity=Severity.BLOCKER if self.blocks else Severity.WARNING,
        )


@dataclass(frozen=True)
class Rule:
    """A rule is one named policy, made of the edges that a graph needs and the hazards that it must not have."""

    name: str
    description: str
    edges: Callable[[Graph, Objects], Iterable[Need]] = lambda graph, objects: ()
    hazards: Callable[[Graph], Iterable[Hazard]] = lambda graph: ()
    mandatory: bool = True
    # False where a destroy comes to no harm by it. Refusing one would only keep the fault on the cluster.
    stops_destroy: bool = True

    def needs(self, graph: Graph) -> list[Need]:
        found = (need for objects in graph.clusters for need in self.edges(graph, objects))
        return list(dict.fromkeys(need for need in found if not need.second.retained))

    def violations(self, graph: Graph) -> Iterator[Violation]:
        blocks = self.mandatory and (self.stops_destroy or not graph.stored)
        for need in self.needs(graph):
            if not graph.is_ordered(need.first, need.second):
                # A failed update leaves stale edges. A whole destroy is safe if its layers keep the order anyway.
                holds_anyway = graph.stored and graph.depths[need.first] > graph.depths[need.second]
                yield Violation(self, _missing_edge(need, graph), blocks and not holds_anyway)
        yield from (Violation(self, hazard, blocks) for hazard in self.hazards(graph))


def _missing_edge(need: Need, graph: Graph) -> Hazard:
    first, second = need.first, need.second
    fix = f"Add '{name_in(second.urn)}' to `depends_on` of '{name_in(first.urn)}'"
    return Hazard(
        (first, second),
        f"{first} must be deleted before {second}, but no dependency enforces that",
        need.consequence,
        fix + (" if the program lacks that dependency, and run `pulumi up` to store it." if graph.stored else "."),
    )


def by_order(one: Node, others: Iterable[Node | None], because: Stage) -> Iterator[Need]:
    """Yield a need between `one` and each other node, in the direction that the delete order gives."""
    for other in filter(None, others):
        first, second = sorted((one, other), key=lambda node: (GUARDS.get(node.guard) or stage_of(node.kind)).rank)
        yield Need(first, second, because.value)


def same_install(one: Node, other: Node) -> bool:
    """Rule out pairs from two of our installs. Their tiers order those, not a pull Secret that they share."""
    return one.install == other.install or not (one.install and other.install)
