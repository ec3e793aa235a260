"""This module describes Kueue, whose webhooks fail closed over every Job and whose finalizers only it releases."""

from collections.abc import Callable, Sequence

from gpu_lifecycle.catalog.entry import (
    Chart,
    Checks,
    CleanupPolicy,
    Controller,
    Entry,
    Neighbours,
    Removal,
    Role,
    RuntimeObject,
    Teardown,
    Tier,
)
from gpu_lifecycle.catalog.upgrades import Series, Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, dig, holds, owners_of, refs, uid_of
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import runs_image

GROUP = "kueue.x-k8s.io"
IN_USE = f"{GROUP}/resource-in-use"
MANAGED = f"{GROUP}/managed"
QUEUE_LABEL = f"{GROUP}/queue-name"
LEADER_LEASE = f"c1f6bfd2.{GROUP}"

WORKLOAD = Kind(GROUP, "Workload", "")
LOCAL_QUEUE = Kind(GROUP, "LocalQueue", "")
CLUSTER_QUEUE = Kind(GROUP, "ClusterQueue", "")
COHORT = Kind(GROUP, "Cohort", "")
ADMISSION_CHECK = Kind(GROUP, "AdmissionCheck", "")
FLAVOR = Kind(GROUP, "ResourceFlavor", "")
TOPOLOGY = Kind(GROUP, "Topology", "")

_BEHAVIOUR_CHANGES = {
    "0.18": (
        "By default, Kueue's webhooks for Jobs and pods now skip kube-system and Kueue's own namespace.",
        "Move queued work out of those namespaces first.",
    ),
    "0.19": (
        "`waitForPodsReady` is on by default: a workload whose pods are not all ready in 30 minutes is evicted.",
        "If images or models take longer to load, set `waitForPodsReady.timeout` in `managerConfig`.",
    ),
    "0.20": (
        f"This version no longer serves {GROUP}/v1beta1.",
        "Change the add-on's `objects`, and all other clients, to v1beta2 first.",
    ),
}


def holding_queue(workload: Obj) -> str:
    """Return the ClusterQueue in which a Workload holds quota, or ""."""
    return "" if holds(workload, "Finished") else dig(workload, "status", "admission", "clusterQueue", default="")


def _in_use(reader: Reader, removal: Removal) -> list[Finding]:
    everything = removal.whole or f"workloads.{GROUP}" in removal.takes(kinds.CRD)
    queues = removal.takes(CLUSTER_QUEUE)
    return admitted_work(reader, "kueue", lambda queue: everything or queue in queues) if everything or queues else []


def admitted_work(reader: Reader, addon: str, is_going: Callable[[str], bool]) -> list[Finding]:
    """Report the Workloads that hold quota in a ClusterQueue whose name `is_going` accepts."""
    admitted = refs(w for w in reader.each(WORKLOAD) if (queue := holding_queue(w)) and is_going(queue))
    return Finding(
        "workloads-running",
        f"Kueue still serves {count(len(admitted), 'admitted workload')}",
        cause="Without Kueue or their queue, nothing accounts for their quota or admits their retries.",
        fix="Let the workloads finish, or drain their ClusterQueue with `stopPolicy: HoldAndDrain`.",
        objects=admitted,
        addon=addon,
    ).if_any_objects()


def _stop_first(reader: Reader, targets: Sequence[Obj]) -> str:
    if any(not holds(workload, "Finished") for workload in reader.each(WORKLOAD)):
        return "it would evict running pods when their Workloads are deleted"
    going = set(map(uid_of, targets))
    if any(uid_of(queue) not in going for queue in reader.each(CLUSTER_QUEUE, metadata_only=True)):
        return "it would block the deletion of objects that the remaining queues refer to"
    return ""


def _is_gated(pod: Obj) -> bool:
    return any(gate["name"].startswith(f"{GROUP}/") for gate in dig(pod, "spec", "schedulingGates", default=[]))


def _stranded_work(reader: Reader) -> list[Finding]:
    jobs = [job for job in reader.each(kinds.JOB, labels=QUEUE_LABEL) if dig(job, "spec", "suspend")]
    stranded = refs([*jobs, *filter(_is_gated, reader.each(kinds.POD))])
    return Finding(
        "stranded-workloads",
        f"{count(len(stranded), 'workload')} will keep waiting for Kueue",
        cause="Kueue suspended or gated them before it was removed. They were not started, because starting them all "
        "at once could overload the cluster.",
        fix="Install Kueue again, or clear `spec.suspend` and `spec.schedulingGates` to run them.",
        objects=stranded,
        addon="kueue",
        severity=Severity.WARNING,
    ).if_any_objects()


ENTRY = Entry(
    name="kueue",
    role=Role.KUEUE,
    tier=Tier.QUEUEING,
    chart=Chart(
        name="kueue",
        repo="oci://registry.k8s.io/kueue/charts",
        namespace="kueue-system",
        release="kueue",
        newest="0.19.2",
        versioned_image="kueue",
    ),
    neighbours=Neighbours(node_selectors=((FLAVOR, "nodeLabels"),)),
    controller=Controller(
        crd_groups=(GROUP,),
        other_kinds=("MultiKueueCluster", "MultiKueueConfig", "ProvisioningRequestConfig", "WorkloadPriorityClass"),
        services=("kueue-webhook-service",),
        runs_in=lambda deployment: runs_image(deployment, "kueue"),
        webhook_probe=FLAVOR.new("gpu-lifecycle-probe"),
    ),
    upgrades=Upgrades(
        tuple(Series(f"0.{minor}", "1.29") for minor in range(14, 20)), behaviour_changes=_BEHAVIOUR_CHANGES
    ),
    teardown=Teardown(
        in_use=_in_use,
        # Each kind is released only once nothing of an earlier kind refers to it.
        drain_order=(WORKLOAD, LOCAL_QUEUE, CLUSTER_QUEUE, COHORT, ADMISSION_CHECK, FLAVOR, TOPOLOGY),
        finalizers=frozenset({IN_USE}),
        pod_finalizers=frozenset({MANAGED}),
        stop_first=_stop_first,
        runtime_objects=(
            RuntimeObject.named(kinds.LEASE, LEADER_LEASE),
            RuntimeObject(WORKLOAD, lambda workload, _: bool(owners_of(workload)), CleanupPolicy.BACKED_UP),
        ),
        aftermath=_stranded_work,
    ),
    checks=Checks(
        aggregated_roles=("-batch-admin-role", "-batch-user-role"),
        active_kinds=(CLUSTER_QUEUE, LOCAL_QUEUE),
    ),
)
