"""The checks of a run that changes what is installed. They are all made before its first write."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.install.admission import pods_refused, refusal_of
from gpu_lifecycle.install.crd_safety import borrowed_crd_findings, crd_findings
from gpu_lifecycle.install.driver_gate import rollout_findings, vendor_findings
from gpu_lifecycle.install.edits import edit_findings
from gpu_lifecycle.install.helm_records import adopted_version
from gpu_lifecycle.install.transitions import Transition
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    annotations_of,
    dig,
    holds,
    labels_of,
    name_of,
    namespace_of,
)
from gpu_lifecycle.model.ownership import VERSION
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.plan.installs import StackPlan
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL, SYSTEM_NAMESPACES
from gpu_lifecycle.plan.routes import route_findings
from gpu_lifecycle.plan.secrets import Secrets


def health_findings(reader: Reader, transitions: Sequence[Transition]) -> Iterator[Finding]:
    """A warning: a large cluster always has a sick node, and the upgrade may be the cure for a sick pod."""
    changing = [each.install for each in transitions if each.changing]
    has_gpu = [gpus.on_node for install in changing if (gpus := install.entry.gpus)]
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
            fix="Fix them first, or they will look like the change's doing. A cordon is never lifted.",
            objects=tuple(troubles),
            severity=Severity.WARNING,
        )


def upgrade_findings(
    cluster: Cluster, stack: str, plan: StackPlan, transitions: Sequence[Transition], secrets: Secrets, kubernetes: str
) -> Iterator[Finding]:
    planned = {Ref.of(obj): obj for obj in plan.objects}
    for addon, group in groupby(sorted(transitions, key=lambda t: t.install.addon), lambda t: t.install.addon):
        parts = list(group)
        main = next((part for part in parts if part.install.name == addon), parts[0])
        yield from route_findings(CATALOG[addon], _running_version(cluster, main), main.install.version, kubernetes)
        yield from vendor_findings(cluster, stack, main, parts)
    for transition in transitions:
        yield from rollout_findings(cluster, transition)
        yield from edit_findings(transition, secrets)
        yield from crd_findings(cluster, stack, transition, planned)
        yield from borrowed_crd_findings(cluster, transition)
        yield from _pod_security(cluster, plan, transition)


def _running_version(reader: Reader, transition: Transition) -> str:
    stamps = (annotations_of(pair.live).get(VERSION, "").partition(" ") for pair in transition.pairs)
    own = next((version for addon, _, version in stamps if addon == transition.install.addon), "")
    return own or adopted_version(reader, transition.install)


def _pod_security(cluster: Cluster, plan: StackPlan, transition: Transition) -> Iterator[Finding]:
    """A refused pod shows only as a rollout that never ends."""
    settled = {Ref.of(pair.planned) for pair in transition.pairs if not pair.changes}
    opened = {name_of(n) for n in plan.namespaces if labels_of(n).get(ENFORCE_LABEL) == "privileged"}
    for obj in transition.install.objects:
        is_long_running = Kind.of(obj) in kinds.LONG_RUNNING
        if is_long_running and Ref.of(obj) not in settled and namespace_of(obj) not in opened:
            namespace = cluster.get(kinds.NAMESPACE.named(namespace_of(obj)), metadata_only=True)
            level = labels_of(namespace).get(ENFORCE_LABEL, "") if namespace else "privileged"
            if level != "privileged":
                yield from _refusals(cluster, obj, level)


def _refusals(cluster: Cluster, workload: Obj, level: str) -> Iterator[Finding]:
    template = workload["spec"]["template"]
    # The run itself may be about to create these.
    spec = {
        k: v
        for k, v in template["spec"].items()
        if not k.startswith(("serviceAccount", "runtimeClass", "priorityClass"))
    }
    try:
        refusal = refusal_of(cluster, {**workload, "spec": {"template": {**template, "spec": spec}}})
    except ApiError as error:
        if level:
            summary = f"Could not check {Ref.of(workload)} against Pod Security level {level}"
            fix = "Nothing: `up` checks it with its own rights, before it writes."
            yield Finding("unverified", summary, str(error), fix, (Ref.of(workload),), severity=Severity.WARNING)
        return
    if "violates PodSecurity" in refusal:
        yield pods_refused([workload], refusal)
