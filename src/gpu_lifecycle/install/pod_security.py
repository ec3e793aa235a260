"""Letting pods into a namespace that would refuse them for needing the Pod Security level `baseline`.

That label is set only where the namespace is stricter. Elsewhere it would shut out what a controller starts later.
"""

from collections.abc import Iterator
from contextlib import suppress

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.install.dry_runs import refusal_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.managed import is_ours, label_writers
from gpu_lifecycle.model.objects import Obj, Ref, labels_of, name_of
from gpu_lifecycle.model.ownership import with_metadata
from gpu_lifecycle.plan.installs import StackPlan
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL, needed_levels
from gpu_lifecycle.plan.pod_security import Level


def admit_baseline_pods(cluster: Cluster, plan: StackPlan) -> Iterator[Finding]:
    """Label the planned namespaces, and warn of each existing one that this loosens."""
    levels = needed_levels(plan.installs)
    for index, planned in enumerate(plan.namespaces):
        if levels.get(name_of(planned)) is not Level.BASELINE or ENFORCE_LABEL in labels_of(planned):
            continue
        live = cluster.get(Ref.of(planned), metadata_only=True)
        level = labels_of(live or planned).get(ENFORCE_LABEL)
        is_set = live and level == "baseline" and any(map(is_ours, label_writers(live, ENFORCE_LABEL)))
        if is_set or level == "restricted" or (level is None and _is_restricted_by_default(cluster, live)):
            plan.namespaces[index] = with_metadata(planned, "labels", {ENFORCE_LABEL: "baseline"})
            yield from [loosened(Ref.of(planned), "restricted", "baseline")] if live and not is_set else ()


def _is_restricted_by_default(cluster: Cluster, own: Obj | None) -> bool:
    """No API shows the cluster's default, so a plain pod is tried in a namespace that has no label."""
    trial = own or cluster.get(kinds.NAMESPACE.named("default"), metadata_only=True)
    if trial and ENFORCE_LABEL not in labels_of(trial):
        template = {"spec": {"containers": [{"name": "probe", "image": "probe"}]}}
        probe = kinds.DAEMON_SET.new("gpu-lifecycle-probe", name_of(trial), spec={"template": template})
        with suppress(ApiError):  # A role that only plans may not try. `up` then does.
            return "violates PodSecurity" in refusal_of(cluster, probe)
    return False


def loosened(namespace: Ref, before: str, after: str) -> Finding:
    return Finding(
        "pod-security-loosened",
        f"The Pod Security level of the existing namespace {namespace} changes from {before} to {after}",
        cause="The add-on's pods need that level. The old level is restored when the add-on is removed.",
        fix="To avoid that, give the add-on a namespace of its own.",
        objects=(namespace,),
        severity=Severity.WARNING,
    )
