"""This module describes the GPUStack Operator, whose worker creates CRDs, webhooks and queues unseen by Helm."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpu_lifecycle.catalog import csi, gpustack_legacy, gpustack_neighbours, kueue, nfd
from gpu_lifecycle.catalog.composition import Default, DevicePlugin
from gpu_lifecycle.catalog.entry import (
    Bundled,
    Chart,
    Checks,
    CleanupPolicy,
    Controller,
    Entry,
    Hook,
    Neighbours,
    NodeMarks,
    Operands,
    Removal,
    Role,
    RuntimeObject,
    Teardown,
    Tier,
    Verdict,
)
from gpu_lifecycle.catalog.gpu_pods import gpus_in_use
from gpu_lifecycle.catalog.gpustack_neighbours import is_device_manager, is_worker
from gpu_lifecycle.catalog.symptoms import Devices
from gpu_lifecycle.catalog.upgrades import Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, dig, holds, labels_of, name_of, owners_of
from gpu_lifecycle.model.view import Reader

GROUP = "worker.gpustack.ai"
API_SERVICES = ("v1.gpustack.ai", f"v1.{GROUP}")
WEBHOOKS = (
    kinds.MUTATING_WEBHOOKS.named("gpustack-worker-mutation"),
    kinds.VALIDATING_WEBHOOKS.named("gpustack-worker-validation"),
)
INSTANCE, INSTANCE_TYPE, DEVICES = (Kind(GROUP, name, "") for name in ("Instance", "InstanceType", "Devices"))
CONTROLLED = "gpustack.ai/controlled"
LEADER_LEASE, INSTALL_LEASE = GROUP, f"applications.{GROUP}"
PART_OF = "app.kubernetes.io/part-of"
RESOURCE_TYPE = gpustack_legacy.RESOURCE_TYPE
DERIVED = "schedule.gpustack.ai/derived-from-node"
QUEUE = "schedule.gpustack.ai/queue"
MANUFACTURER = "gpustack.ai/manufacturer"

_CLUSTER_WIDE = (
    "AcceleratorType",
    "Devices",
    "InstanceType",
    "KVCacheBackend",
    "KVCachePool",
    "ModelStore",
    "NodeModelStore",
    "TopologySource",
)
_NAMESPACED = (
    "Instance",
    "KVCachePoolBinding",
    "ModelArtifact",
    "ModelDeployment",
    "ModelDeploymentForger",
    "ModelDeploymentScaler",
    "ModelKernelArtifact",
    "ModelPrefetch",
    "ModelStoreBinding",
)
_USERS_KINDS = ("Instance", "ModelDeployment", "KVCachePoolBinding", "KVCachePool", "KVCacheBackend", "InstanceType")
_PROTECTED = ("model-artifact", "model-kernel-artifact", "model-deployment-forger")
# NFD's prune does not know these, as the worker writes them itself.
_OWN_LABEL = re.compile(
    r"topology\.gpustack\.ai/profile|[\w-]+\.fit\.gpustack\.ai/.+|model\.csi\.gpustack\.ai/registered"
)
# Older workers let Kubernetes add a random suffix, which has no vowel.
_OWN_SECRET = re.compile(r"gpustack-(settings|cert-[0-9a-f]{16}|cert-[bcdfghjklmnpqrstvwxz24-9]{5})")
_PATCHED_RESOURCE = re.compile(r".+/.+\.(sliced|partitioned)\..+")
_OFFERED = Devices(r".+/(gpu|npu|mlu|dcu|ppu)(\..+)?|device\.gpustack\.ai/.+", r"(gpu|npu|mlu|dcu|ppu)\..+")


def _labelled(kind: Kind, label: str, value: str) -> RuntimeObject:
    return RuntimeObject(kind, lambda obj, _: labels_of(obj).get(label) == value, CleanupPolicy.ANYWHERE)


def _is_mirror_queue(queue: Obj, footprint: Footprint) -> bool:
    """Recognise the LocalQueue that the worker makes per namespace and ClusterQueue. A copy has no owner."""
    return QUEUE in annotations_of(queue) and any(o["kind"] == kueue.CLUSTER_QUEUE.name for o in owners_of(queue))


def _own_queues(reader: Reader) -> list[Obj]:
    return list(reader.each(kueue.CLUSTER_QUEUE, labels=f"{RESOURCE_TYPE}=instancetypes"))


def _in_use(reader: Reader, removal: Removal) -> list[Finding]:
    findings = []
    if any(MANUFACTURER in labels_of(daemons) for daemons in kinds.DAEMON_SET.among(removal.objects)):
        findings += gpus_in_use(reader, "gpustack", "GPUStack's devices", _OFFERED, "its device plugin")
    if removal.whole:
        queues = set(map(name_of, _own_queues(reader)))
        findings += kueue.admitted_work(reader, "gpustack", queues.__contains__)
    return findings


def _node_marks(node: Obj) -> NodeMarks:
    return NodeMarks(
        labels=frozenset(filter(_OWN_LABEL.fullmatch, labels_of(node))),
        resources=frozenset(filter(_PATCHED_RESOURCE.fullmatch, dig(node, "status", "capacity", default={}))),
    )


def _readiness(reader: Reader, inventory: Sequence[Ref]) -> Verdict:
    """Wait for the worker's APIs and queues, since its pod is Ready before its controllers start."""
    for name in API_SERVICES:
        api = reader.get(kinds.API_SERVICE.named(name))
        if api is None or not holds(api, "Available"):
            backend = dig(api, "spec", "service", default={})
            pointing = f"; it calls {backend['namespace']}/{backend['name']}" if backend else ""
            return Verdict(waiting=f"APIService {name} is not available{pointing}")
    if not any(holds(queue, "Active") for queue in _own_queues(reader)):
        return Verdict(waiting="the worker has no active ClusterQueue yet")
    return Verdict()


def _plugin_resources(daemons: Obj) -> set[str]:
    vendor = labels_of(daemons).get(MANUFACTURER)
    return {f"{vendor}.com/gpu"} if is_device_manager(daemons) and vendor in ("nvidia", "amd") else set()


ENTRY = Entry(
    name="gpustack",
    role=Role.OPERATOR,
    tier=Tier.PLATFORM,
    timeout=1200,  # The worker's startup probe allows it fifteen minutes.
    chart=Chart(
        name="gpustack-operator",
        repo="https://docs.gpustack.ai/gpustack-operator/charts",
        namespace="gpustack-system",
        release="gpustack-operator",
        newest="0.12.2",
        versioned_image="gpustack-operator",
        hooks=(
            Hook(
                "*-migrate-pre",
                "gpu-lifecycle applies the rendered CRDs first, and replaces a workload whose selector changes.",
            ),
            Hook("*-migrate-post", "Not run. It deletes the Helm release records of versions before 0.7.3."),
            Hook("*-migrate", "RBAC and scripts for the two hooks above."),
            Hook("*-drain", "The teardown deletes the worker's custom resources while the worker is still running."),
            Hook(
                "*-drain-kueue",
                "The teardown deletes the worker's queues after the worker has stopped, while Kueue is still running.",
            ),
            Hook(
                "*-cleanup",
                "The teardown removes the worker's webhooks, APIServices, CRDs, Secrets, Leases and node labels.",
            ),
        ),
        bundles=(
            Bundled("kueue", "kueue", "kueue.enabled"),
            Bundled("node-feature-discovery", "nfd", "node-feature-discovery.enabled", shared=True),
            Bundled("csi-driver-nfs", "gpustack-csi-nfs"),
            Bundled("csi-driver-s3", "gpustack-csi-s3"),
        ),
    ),
    neighbours=Neighbours(
        requires=("kueue", "nfd"),
        privileged=True,
        nfd_needs=gpustack_neighbours.NFD_NEEDS,
        derive=gpustack_neighbours.derive,
        review=gpustack_neighbours.review,
        defaults=(Default(kinds.RUNTIME_CLASS),),
        device_plugin=DevicePlugin(kinds.DAEMON_SET, _plugin_resources, "deviceManager.enabled"),
    ),
    controller=Controller(
        crd_groups=(GROUP,),
        services=("gpustack-operator-worker",),
        runtime_kinds={Kind(GROUP, name, ""): name in _NAMESPACED for name in (*_CLUSTER_WIDE, *_NAMESPACED)},
        runs_in=is_worker,
        reregistered=API_SERVICES,
        install_lease=INSTALL_LEASE,
        runtime_releases=(
            "gpustack-operator-device-manager",
            *(f"gpustack-{name}" for name in ("kueue", "node-feature-discovery", "csi-driver-nfs", "csi-driver-s3")),
        ),
    ),
    operands=Operands(
        registry_value="global.imageRegistry",
        pull_secrets_value="global.imagePullSecrets",
    ),
    upgrades=Upgrades(
        orphans=gpustack_legacy.orphans,
        confirmations=gpustack_legacy.confirmations,
        oldest_adoptable="0.7.3",
        points_of_no_return={
            "0.7.3": "Kueue, NFD and the CSI drivers became subcharts. The older chart lacks them, so going back would "
            "delete Kueue's CRDs with every queue and Workload."
        },
        moved_values={"manufacturers": "global.manufacturers", "worker.certmanager": "global.certmanager"},
    ),
    teardown=Teardown(
        in_use=_in_use,
        drain_order=tuple(Kind(GROUP, name, "") for name in _USERS_KINDS),
        finalizers=frozenset(
            {CONTROLLED, f"{GROUP}/topology-source", *(f"{GROUP}/{n}-protection" for n in _PROTECTED)}
        ),
        runtime_objects=(
            RuntimeObject.named(kinds.LEASE, LEADER_LEASE),
            RuntimeObject.named(kinds.LEASE, INSTALL_LEASE),
            RuntimeObject(kinds.SECRET, lambda secret, _: bool(_OWN_SECRET.fullmatch(name_of(secret)))),
            RuntimeObject(
                nfd.NODE_FEATURE, lambda feature, _: labels_of(feature).get(PART_OF, "").startswith("gpustack-operator")
            ),
            _labelled(nfd.RULE, PART_OF, "gpustack-operator"),
            _labelled(INSTANCE_TYPE, DERIVED, "true"),
            *(
                RuntimeObject(Kind(GROUP, name, ""), lambda obj, _: True, CleanupPolicy.ANYWHERE)
                for name in ("Devices", "NodeModelStore")
            ),
            RuntimeObject(kueue.LOCAL_QUEUE, _is_mirror_queue, CleanupPolicy.ANYWHERE),
            _labelled(kueue.CLUSTER_QUEUE, RESOURCE_TYPE, "instancetypes"),
            _labelled(kueue.ADMISSION_CHECK, PART_OF, "gpustack-operator"),
            _labelled(kueue.FLAVOR, RESOURCE_TYPE, "nodes"),
            _labelled(kueue.TOPOLOGY, RESOURCE_TYPE, "topology"),
        ),
        node_marks=_node_marks,
    ),
    checks=Checks(readiness=_readiness),
)

# Its CSI drivers have names of their own, so they run beside the shared ones.
CSI_ENTRIES = tuple(
    replace(entry, name=f"gpustack-{entry.name}", chart=replace(entry.chart, is_subchart=True))
    for entry in (csi.NFS, csi.S3)
)
