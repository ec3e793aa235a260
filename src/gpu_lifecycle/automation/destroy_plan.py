"""This module works out a destroy's order and blockers, since Pulumi's own preview of a destroy checks nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from typing import Any

from gpu_lifecycle.automation.engine import Engine, Request
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.automation.steps import Step, start_order
from gpu_lifecycle.automation.stored import StoredPlatform, StoredStack
from gpu_lifecycle.catalog import Catalog
from gpu_lifecycle.cluster.binding import require_finished_move
from gpu_lifecycle.cluster.claims import ClusterWithout
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install import lease
from gpu_lifecycle.install.address import address_findings
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError, ConfigError, Refused
from gpu_lifecycle.model.findings import Finding, Waiver, apply_waivers
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.traits import stored_traits
from gpu_lifecycle.ordering.graph import ANCHOR, GATE, PREFLIGHT, Graph, Node
from gpu_lifecycle.review.page import Section
from gpu_lifecycle.teardown.assessment import Scope, assess
from gpu_lifecycle.teardown.gate import gate_findings
from gpu_policies.rules import violations

_NOUNS = (
    (kinds.WEBHOOKS, "webhook configuration"),
    ((kinds.API_SERVICE,), "APIService"),
    (kinds.WORKLOADS, "workload"),
    ((kinds.SERVICE,), "Service"),
    (kinds.RBAC, "RBAC object"),
    ((kinds.CRD,), "CRD"),
    ((kinds.NAMESPACE,), "namespace"),
)


@dataclass(frozen=True, eq=False)
class Stage:
    """A stage is what one install loses in one layer of the dependency graph. A layer's stages run in parallel."""

    layer: int
    install: str
    nodes: Sequence[Node]

    def __str__(self) -> str:
        counts = Counter(_noun(node) for node in self.nodes if node.obj)
        parts = [node.guard or str(node) for node in self.nodes if not node.obj]
        parts += [count(number, noun) for noun, number in sorted(counts.items())]
        return f"{self.title}: {', '.join(parts)}"

    @property
    def title(self) -> str:
        return f"{self.layer}. {self.install or 'stack'}"

    def listing(self) -> list[str]:
        subjects = sorted(f"    {node}{' (kept)' if node.retained else ''}" for node in self.nodes if not node.guard)
        return [self.title, *subjects] if subjects else []


def _noun(node: Node) -> str:
    other = "other object" if kinds.is_built_in(node.kind) else "custom resource"
    return next((noun for group, noun in _NOUNS if node.kind in group), other)


def stages_of(graph: Graph) -> list[Stage]:
    grouped: dict[tuple[int, str], list[Node]] = defaultdict(list)
    for node, depth in graph.depths.items():
        if Step.of("delete", node):
            grouped[depth, node.install].append(node)
    layers = {depth: number for number, depth in enumerate(sorted({depth for depth, _ in grouped}, reverse=True), 1)}
    stages = (Stage(layers[depth], install, nodes) for (depth, install), nodes in grouped.items())
    return sorted(stages, key=lambda stage: (stage.layer, start_order(stage.install)))


def mermaid(graph: Graph, stages: Sequence[Stage]) -> Iterator[str]:
    """Draw the stages as a Mermaid flowchart, without the edges that a longer path implies."""
    index_of = {node: index for index, stage in enumerate(stages) for node in stage.nodes}
    yield "flowchart TD"
    for index, stage in enumerate(stages):
        label = re.sub(r"[^A-Za-z0-9 .,:-]", "", str(stage))
        yield f'  s{index}["{label}"]'
    below: dict[int, set[int]] = {}
    arrows = []
    for index, stage in reversed(list(enumerate(stages))):
        direct = {index_of[other] for node in stage.nodes for other in graph.edges(node) if other in index_of}
        direct &= below.keys()
        implied = {further for other in direct for further in below[other]}
        below[index] = direct | implied
        arrows += [(index, other) for other in direct - implied]
    yield from (f"  s{first} --> s{second}" for first, second in sorted(arrows))


@dataclass
class Teardown(Report):
    """A teardown is the report of `plan --destroy`."""

    stages: list[Stage] = field(default_factory=list)
    diagram: list[str] = field(default_factory=list)

    @property
    def pending(self) -> bool:
        return bool(self.stages)

    def to_json(self) -> dict[str, Any]:
        stages = [
            {
                "layer": stage.layer,
                "addon": stage.install,
                "guards": [node.guard for node in stage.nodes if node.guard],
                "objects": [ref.to_json() for ref in sorted(node.ref for node in stage.nodes if node.obj)],
            }
            for stage in self.stages
        ]
        own = {"summary": self.verdict(), "pending": self.pending, "stages": stages, "mermaid": "\n".join(self.diagram)}
        return {**self.identity(), **own}

    def verdict(self) -> str:
        objects = self.object_count
        return (
            f"{objects} to delete, in {count(self.stages[-1].layer, 'layer')}"
            if self.stages
            else "the stack has no resources"
        )

    def sections(self) -> list[Section]:
        listed = [line for stage in self.stages for line in stage.listing()]
        return [
            self.finding_section(),
            Section("Order", [str(stage) for stage in self.stages]),
            Section("Diagram of the order", self.diagram, diagram=True),
            Section("Objects, in the order of deletion", listed, detail=True),
        ]


def plan_teardown(request: Request, teardown: Teardown) -> None:
    stored = Engine(request, teardown).stored()
    teardown.stages = stages_of(stored.graph)
    teardown.diagram = list(mermaid(stored.graph, teardown.stages)) if teardown.stages else []
    clear_teardown(request, stored, teardown)


def clear_teardown(request: Request, stored: StoredStack, report: Report) -> None:
    """Add a destroy's steps and findings to the report, and raise `Refused` if any finding blocks."""
    nodes = (node for stage in stages_of(stored.graph) for node in sorted(stage.nodes, key=str))
    report.steps = [step for node in nodes if (step := Step.of("delete", node))]
    # CrossGuard never runs on a destroy. Its advice is about living with the install, so it is left out.
    broken = [violation.finding for violation in violations(stored.graph) if violation.rule.mandatory]
    report.add_findings(apply_waivers([*_protected(stored.graph), *broken], request.waivers))
    with chdir(request.project.root):
        report.cluster = stored.cluster_names
        for platform in stored.platforms:
            report.add_findings(_gate_findings(stored.graph, platform, request.waivers))
    if report.blockers:
        raise Refused(report.blockers)


def _gate_findings(graph: Graph, platform: StoredPlatform, waivers: Sequence[Waiver]) -> list[Finding]:
    """Make the gate's checks as it will find the cluster: without what the same destroy deletes before it."""
    target, gate, preflight = platform.target, platform.guard(GATE), platform.guard(PREFLIGHT)
    require_finished_move(gate)
    try:
        cluster = ClusterWithout(platform.connect(), _deleted_before(graph, platform))
    except (ClusterError, ConfigError):
        if target.forgets_unreachable:
            return []
        raise
    session = Session(cluster, target, waivers, lambda install: True, Catalog.of_state(stored_traits(preflight)))
    found, state_id = address_findings(session.cluster, gate["address"]) if gate else [], preflight.get("stateId")
    found += lease.namesake_findings(session, state_id) if gate.get("inventory") else []
    if lease.owns_markers(session, state_id, any(node.obj for node in platform.nodes)):
        found = gate_findings(
            session, assess(session, Scope.of_stack(preflight["kinds"], gate.get("inventory", []))), found
        )
    return apply_waivers(found, waivers)


def _deleted_before(graph: Graph, platform: StoredPlatform) -> list[Ref]:
    depth = max(graph.depths[node] for node in platform.nodes if node.guard != ANCHOR)
    cluster = graph.cluster_keys[platform.urn]
    earlier = (node for node, other in graph.depths.items() if other > depth and node not in platform.nodes)
    return [node.ref for node in earlier if node.obj and not node.retained and graph.cluster_of(node) == cluster]


def _protected(graph: Graph) -> list[Finding]:
    installs = {node.install for node in graph.nodes.values() if node.protect}
    if not installs:
        return []
    return [
        Finding(
            "protected",
            f"The stack protects {some(sorted(installs - {''})) or 'some of its resources'}",
            cause="`protect: true` was set at the last `up`.",
            fix="Remove `protect` from the stack file and run `up`. Then run `destroy` again.",
        )
    ]
