"""Policy `guards-bracket-installs`.

The guards refuse an unsafe removal, empty the CRDs while the controller lives, and reap what it leaves. Each can do
that only at its place in the order, and a transform can take its edges away.

This graph breaks it:

    Deployment --> WebhookReaper
    FinalizerDrain                                 # with no edge to the Deployment, it may find the controller gone
"""

from collections.abc import Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering.graph import DRAIN, GATE, GUARDS, PREFLIGHT, REAPER, RESIDUE_CHECK, Graph, Node, Objects
from gpu_lifecycle.ordering.rules import Hazard, Need, Rule, by_order


def _placed_guards(graph: Graph) -> dict[tuple[str, str, str], Node]:
    return {(node.guard, graph.platform_of(node), node.install): node for node in graph.nodes.values() if node.guard}


def guards(graph: Graph, objects: Objects) -> Iterator[Need]:
    placed = _placed_guards(graph)
    members = {node: graph.platform_of(node) for node in objects.all if node.install}
    for node, platform in members.items():
        reaper = [REAPER] if node.kind in (*kinds.LONG_RUNNING, kinds.CRD) else []
        for name in (DRAIN, RESIDUE_CHECK, *reaper):
            yield from by_order(node, [placed.get((name, platform, node.install))], GUARDS[name])
    for platform, install in sorted({(platform, node.install) for node, platform in members.items()}):
        for own, stacks in ((DRAIN, GATE), (RESIDUE_CHECK, PREFLIGHT)):
            if guard := placed.get((own, platform, install)):
                yield from by_order(guard, [placed.get((stacks, platform, ""))], GUARDS[stacks])


def missing_guards(graph: Graph) -> Iterator[Hazard]:
    if graph.stored:
        return  # A failed run leaves some out, and each destructive step makes its own checks.
    placed = _placed_guards(graph)
    members = {(graph.platform_of(n), n.install): n for n in graph.nodes.values() if n.install and n.obj}
    for (platform, install), member in sorted(members.items()):
        wanted = [(PREFLIGHT, ""), (RESIDUE_CHECK, install), (REAPER, install), (DRAIN, install), (GATE, "")]
        for guard in (guard for guard, place in wanted if (guard, platform, place) not in placed):
            yield Hazard(
                (member,),
                f"{member} belongs to {install}, which has no {guard}",
                "Without it, a teardown can delete users' objects or leave finalizers and webhooks behind.",
                "Build the install with `GpuPlatform`, which adds every guard resource.",
            )


RULE = Rule(
    "guards-bracket-installs",
    "Every install lies between its guards.",
    guards,
    missing_guards,
    stops_destroy=False,
)
