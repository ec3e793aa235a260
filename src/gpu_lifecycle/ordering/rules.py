"""This module lists the rules and reports their violations. The names are the policy pack's public interface."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.ordering import hazards, needs
from gpu_lifecycle.ordering.graph import Graph, Objects, name_in
from gpu_lifecycle.ordering.hazards import Hazard
from gpu_lifecycle.ordering.needs import Need

VIOLATION, ADVISORY = "policy-violation", "policy-advisory"
POLICY_WAIVERS = "policyWaivers"  # The gate's input that lists the installs whose violations the stack file waives.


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
        f"{first} must be deleted before {second}, and no edge says so",
        need.consequence,
        fix + (" if the program lacks that edge, and run `pulumi up` to store it." if graph.stored else "."),
    )


RULES = (
    Rule(
        "registration-before-backend",
        "A webhook configuration or APIService is deleted before its Service and workload.",
        needs.registrations,
    ),
    Rule(
        "resource-before-controller",
        "A custom resource is deleted before its controller and its CRD.",
        needs.custom_resources,
    ),
    Rule("controller-before-rbac", "A workload is deleted before its account, bindings and roles.", needs.permissions),
    Rule("consumer-before-dependency", "A consumer is deleted before what it depends on.", needs.dependencies),
    Rule("namespace-last", "A namespace is deleted after all that is in it.", needs.namespaces),
    Rule(
        "guards-bracket-installs",
        "Every install lies between its guards.",
        needs.guards,
        hazards.missing_guards,
        stops_destroy=False,
    ),
    Rule(
        "delete-before-replace",
        "Where two copies cannot coexist, the old one is deleted first.",
        hazards=hazards.overlapping_copies,
    ),
    Rule("no-hook-jobs", "No Helm hook is applied as an object.", hazards=hazards.hook_jobs, stops_destroy=False),
    Rule("guarded-crds", "An operator's CRDs are guarded or protected.", hazards=hazards.unguarded_crds),
    Rule("one-nfd-one-kueue", "A cluster has one NFD and one Kueue.", hazards=hazards.duplicates, stops_destroy=False),
    Rule(
        "lease-holder-recreates",
        "A worker that holds an install Lease uses the Recreate strategy.",
        hazards=hazards.rolling_lease_holders,
        stops_destroy=False,
    ),
    Rule(
        "webhook-spares-system",
        "A fail-closed webhook leaves the system namespace alone.",
        hazards=hazards.system_webhooks,
        mandatory=False,
    ),
)


def violations(graph: Graph) -> list[Violation]:
    return [violation for rule in RULES for violation in rule.violations(graph)]
