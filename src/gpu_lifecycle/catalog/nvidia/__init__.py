"""This package describes the NVIDIA GPU Operator, whose ClusterPolicy or NVIDIADrivers own the driver on every node."""

from gpu_lifecycle.catalog import nfd
from gpu_lifecycle.catalog.composition import DevicePlugin, NfdNeeds
from gpu_lifecycle.catalog.entry import (
    Bundled,
    Chart,
    Checks,
    Controller,
    Entry,
    Hook,
    Neighbours,
    Operands,
    Overwrites,
    Removal,
    Role,
    RuntimeObject,
    Teardown,
    Tier,
)
from gpu_lifecycle.catalog.gpu_pods import gpus_in_use
from gpu_lifecycle.catalog.nvidia import images
from gpu_lifecycle.catalog.nvidia.drivers import UPGRADE_POLICIES
from gpu_lifecycle.catalog.nvidia.gpus import DEVICES, GPUS, driver_version, has_gpu, plugin_resources
from gpu_lifecycle.catalog.nvidia.host import local_results
from gpu_lifecycle.catalog.nvidia.marks import host_state, node_marks
from gpu_lifecycle.catalog.nvidia.misfits import misfits
from gpu_lifecycle.catalog.nvidia.names import (
    CLUSTER_POLICY,
    COMPUTE_DOMAIN,
    DEPLOY_PREFIX,
    DRIVER,
    GPU_CLUSTER,
    GROUP,
    OPERATOR_MANAGER,
    PCI_LABELS,
    PRESENT,
    UPGRADE_STATE,
)
from gpu_lifecycle.catalog.nvidia.progress import progress
from gpu_lifecycle.catalog.nvidia.readiness import STATUS_KINDS, readiness
from gpu_lifecycle.catalog.nvidia.rollout import ROLLOUT
from gpu_lifecycle.catalog.symptoms import Hint
from gpu_lifecycle.catalog.upgrades import Series, Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, dig, name_of
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers, pod_spec

__all__ = [
    "CLUSTER_POLICY",
    "DEPLOY_PREFIX",
    "ENTRY",
    "PCI_LABELS",
    "PRESENT",
    "UPGRADE_STATE",
    "driver_version",
    "has_gpu",
]

_SERIES = (
    Series("23.9", "1.22", "1.29"),
    Series("24.3", "1.22", "1.30"),
    Series("24.6", "1.23", "1.30"),
    Series("24.9", "1.24", "1.31"),
    Series("25.3", "1.29", "1.33"),
    Series("25.10", "1.30", "1.35"),
    Series("26.3", "1.32", "1.36"),
    Series("26.7", "1.33", "1.37"),
)


def _gpu_pods(reader: Reader, removal: Removal) -> list[Finding]:
    if not (removal.whole or any(map(removal.takes, STATUS_KINDS))):
        return []
    return gpus_in_use(reader, "nvidia", "NVIDIA GPUs", DEVICES, "the driver and device plugin")


def _priority_classes(resource: Obj) -> list[str]:
    shared = ("spec", "daemonsets")
    path = {CLUSTER_POLICY: shared, GPU_CLUSTER: shared, DRIVER: ("spec",)}.get(Kind.of(resource))
    return [dig(resource, *path, "priorityClassName") or "system-node-critical"] if path else []


_HINTS = (
    Hint(
        r'no runtime for "nvidia" is configured',
        "The container runtime has no `nvidia` handler, so the toolkit has not configured it.",
        "Check the toolkit pod on that node, and that the toolkit's settings name the runtime's real socket and file.",
        follows=True,
    ),
    Hint(
        r"(?i)nouveau",
        "The nouveau driver holds the GPU, so NVIDIA's cannot load.",
        "Blacklist nouveau on the node, rebuild its initramfs and reboot it.",
    ),
    Hint(
        r"(?i)could not resolve linux kernel version|unable to (locate|find).*(linux-headers|kernel-devel)",
        "The driver cannot be built, because no headers were found for the node's kernel.",
        "Move the node to a kernel that its package mirror has headers for, or use a precompiled driver.",
    ),
    Hint(
        r"(driver|toolkit)-validation",
        "The pod waits until the driver and the container toolkit work on its node.",
        "Look at the driver and toolkit pods on that node. With a preinstalled driver, run `nvidia-smi` there.",
        follows=True,
    ),
)

ENTRY = Entry(
    name="nvidia",
    role=Role.OPERATOR,
    tier=Tier.VENDOR,
    timeout=1800,  # Building and loading a driver can take twenty minutes.
    chart=Chart(
        name="gpu-operator",
        repo="https://helm.ngc.nvidia.com/nvidia",
        namespace="gpu-operator",
        release="gpu-operator",
        version_prefix="v",
        newest="v26.7.0",
        hooks=(
            Hook("*-upgrade-crd*", "gpu-lifecycle applies the rendered CRDs first and waits for them."),
            Hook("*-cleanup-crd*", "The teardown deletes the custom resources first, and then the CRDs."),
            Hook("*-cleanup-gpucluster*", "The teardown deletes the GPUCluster while the operator is still running."),
        ),
        bundles=(Bundled("node-feature-discovery", "nfd", "nfd.enabled"),),
    ),
    neighbours=Neighbours(
        requires=("nfd",),
        privileged=True,
        nfd_needs=NfdNeeds(
            classes=("02", "0200", "0207", "0300", "0302"),
            fields=(("vendor",), ("class", "vendor")),
            labels=(f"{nfd.FEATURE_PREFIX}system-os_release.ID", f"{nfd.FEATURE_PREFIX}system-os_release.VERSION_ID"),
            tolerations=(
                {
                    "key": "node-role.kubernetes.io/control-plane",
                    "operator": "Equal",
                    "value": "",
                    "effect": "NoSchedule",
                },
                {"key": f"{GROUP}/gpu", "operator": "Exists", "effect": "NoSchedule"},
            ),
        ),
        device_plugin=DevicePlugin(CLUSTER_POLICY, plugin_resources, "devicePlugin.enabled"),
        node_selectors=((DRIVER, "nodeSelector"),),
    ),
    controller=Controller(
        crd_groups=(GROUP,),
        shared_crd_groups=(COMPUTE_DOMAIN.group,),  # The chart of NVIDIA's DRA driver brings them too.
        runs_in=lambda deployment: any(
            container.get("command") == ["gpu-operator"] for container in containers(deployment)
        ),
    ),
    operands=Operands(
        images=images.operand_images,
        use_pull_secrets=images.use_pull_secrets,
        priority_classes=_priority_classes,
        kinds=(kinds.DAEMON_SET, kinds.POD, kinds.SERVICE, kinds.CONFIG_MAP, kinds.RUNTIME_CLASS, *kinds.RBAC),
        # Their pods can end only while the DRA driver, which the same GPUCluster owns, is there to free their claims.
        is_ended_first=lambda daemons: bool(pod_spec(daemons).get("resourceClaims")),
    ),
    upgrades=Upgrades(
        _SERIES,
        may_skip_series=False,
        rollout=ROLLOUT,
        progress=progress,
        policies=UPGRADE_POLICIES,
        spec_values={CLUSTER_POLICY: ""},
    ),
    teardown=Teardown(
        in_use=_gpu_pods,
        # A ComputeDomain is finalized by one of the GPUCluster's operands.
        drain_order=(COMPUTE_DOMAIN, GPU_CLUSTER, DRIVER, CLUSTER_POLICY),
        finalizers=frozenset({f"gpucluster.{GROUP}/dra-resourceclaim"}),
        runtime_objects=(
            RuntimeObject.named(kinds.LEASE, f"53822513.{GROUP}"),
            RuntimeObject(nfd.NODE_FEATURE, lambda feature, _: name_of(feature).startswith("nvidia-features-for-")),
        ),
        node_marks=node_marks,
        overwrites=Overwrites(
            OPERATOR_MANAGER,
            objects=(kinds.RUNTIME_CLASS,),  # `operator.runtimeClass` can name any, at any later edit.
            deleted=("nvidia", "nvidia-cdi", "nvidia-legacy"),
            namespace_labels=(
                *(f"pod-security.kubernetes.io/{mode}" for mode in ("enforce", "warn", "audit")),
                "resource.kubernetes.io/admin-access",
            ),
        ),
        aftermath=host_state,
    ),
    checks=Checks(
        readiness=readiness,
        misfits=misfits,
        hints=_HINTS,
        on_host=local_results,
        status_kinds=STATUS_KINDS,
        related_kinds=(
            Kind("config.openshift.io", "ClusterVersion", ""),
            Kind("machine.openshift.io", "Machine", ""),
            *(Kind("kubevirt.io", name, "") for name in ("KubeVirt", "VirtualMachineInstance")),
        ),
        gpus=GPUS,
    ),
)
