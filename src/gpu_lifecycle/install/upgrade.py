"""The checks of a run that changes what is installed. They are all made before its first write."""

from collections.abc import Iterator, Sequence
from functools import partial

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.install.admission import refused_workloads
from gpu_lifecycle.install.crd_safety import borrowed_crd_findings, crd_findings
from gpu_lifecycle.install.driver_gate import rollout_findings, vendor_findings
from gpu_lifecycle.install.edits import edit_findings
from gpu_lifecycle.install.history import Move
from gpu_lifecycle.install.planned_pods import PlannedPods
from gpu_lifecycle.install.takeover import takeover_changes
from gpu_lifecycle.install.transitions import Transition
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import (
    Kind,
    Ref,
    dig,
    holds,
    refs,
)
from gpu_lifecycle.model.ownership import install_of
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.plan.installs import StackPlan
from gpu_lifecycle.plan.namespaces import SYSTEM_NAMESPACES
from gpu_lifecycle.plan.routes import route_findings
from gpu_lifecycle.plan.secrets import Secrets


def health_findings(reader: Reader, transitions: Sequence[Transition]) -> Iterator[Finding]:
    """A warning: a large cluster always has a sick node, and the upgrade may be the cure for a sick pod."""
    changing = [each.install for each in transitions if each.changing]
    has_gpu = [gpus.on_node for install in changing if (gpus := install.entry.checks.gpus)]
    troubles = {}
    for node in reader.each(kinds.NODE) if has_gpu else ():
        if any(test(node) for test in has_gpu) and (not holds(node, "Ready") or dig(node, "spec", "unschedulable")):
            troubles[Ref.of(node)] = "cordoned" if holds(node, "Ready") else "not ready"
    for namespace in sorted({install.namespace for install in changing} - set(SYSTEM_NAMESPACES)):
        for pod in reader.each(kinds.POD, namespace):
            if not holds(pod, "Ready") and dig(pod, "status", "phase") != "Succeeded":
                troubles[Ref.of(pod)] = "not ready"
    if troubles:
        yield Finding(
            "unhealthy-before-upgrade",
            "The cluster is not healthy before this change",
            cause=some((f"{ref.name} is {trouble}" for ref, trouble in troubles.items()), 10) + ".",
            fix="Fix them first, or their problems will look as if this change caused them. gpu-lifecycle never "
            "uncordons a node.",
            objects=tuple(troubles),
            severity=Severity.WARNING,
        )


def upgrade_findings(
    cluster: Cluster, stack: str, plan: StackPlan, moves: Sequence[Move], secrets: Secrets, kubernetes: str
) -> Iterator[Finding]:
    planned = {Ref.of(obj): obj for obj in plan.objects}
    for move in moves:
        ran = move.after.ran if move.after else {}
        yield from route_findings(CATALOG[move.addon], move.origin, move.wanted, kubernetes, ran)
        yield from vendor_findings(cluster, stack, move.main, move.parts, partial(refused_workloads, cluster))
    by_name = {part.install.name: part for move in moves for part in move.parts}
    transitions = [by_name[install.name] for install in plan.installs]
    pods = PlannedPods(cluster, [*plan.namespaces, *(obj for each in transitions for obj in each.pending)])
    for transition in transitions:
        yield from _renamed(transition)
        yield from rollout_findings(cluster, transition, secrets)
        yield from takeover_changes(cluster, transition, secrets)
        yield from edit_findings(transition, secrets)
        yield from crd_findings(cluster, stack, transition, planned)
        yield from borrowed_crd_findings(cluster, transition)
        yield from pods.findings(transition.pending, transition.install.namespace)


def _renamed(transition: Transition) -> list[Finding]:
    """The guards of the former name would tear down what the new one runs."""
    name = transition.install.name
    running = (pair.live for pair in transition.pairs if Kind.of(pair.live) in kinds.LONG_RUNNING)
    moved = [obj for obj in running if install_of(obj) not in ("", name)]
    former = some(sorted(set(map(install_of, moved))))
    return Finding(
        "renamed-addon",
        f"The workloads of {former} would move to the add-on {name}",
        cause="Objects are labelled with their add-on's name. A rename counts as removing the old add-on, which "
        "deletes what its controller created.",
        fix=f"Keep the old name. Or run `gpu-lifecycle handback {former}`, and then `adopt` the release with `--name`.",
        objects=refs(moved),
        addon=name,
    ).if_any_objects()
