"""This module describes the NVIDIA GPU Operator, whose ClusterPolicy owns the driver on every node."""

import re
from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog import nfd, nvidia_images
from gpu_lifecycle.catalog.composition import DevicePlugin, NfdNeeds
from gpu_lifecycle.catalog.entry import Bundled, Entry, Hook, NodeMarks, Removal, Role, RuntimeObject, Tier, Verdict
from gpu_lifecycle.catalog.gpu_pods import gpu_work, gpus_in_use, offers_none
from gpu_lifecycle.catalog.symptoms import Gpus, Hint
from gpu_lifecycle.catalog.upgrades import Rollout, Series, Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.managed import would_change
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    annotations_of,
    condition,
    dig,
    holds,
    labels_of,
    name_of,
    owners_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers

GROUP = "nvidia.com"
CLUSTER_POLICY = Kind(GROUP, "ClusterPolicy", "")
DRIVER = Kind(GROUP, "NVIDIADriver", "")
LEADER_LEASE = f"53822513.{GROUP}"
OPERATOR_MANAGER = "gpu-operator"
_NODE_POOLS = {"kubelet", "karpenter", "cloud-controller-manager"}  # They label a node as it joins.
FEATURES_PREFIX = "nvidia-features-for-"
PCI_LABELS = tuple(f"{nfd.FEATURE_PREFIX}pci-{device}.present" for device in ("10de", "0302_10de", "0300_10de"))
PRESENT = f"{GROUP}/gpu.present"
DEPLOY_PREFIX = f"{GROUP}/gpu.deploy."
MIG_CONFIG = f"{GROUP}/mig.config"
UPGRADE_STATE = f"{GROUP}/gpu-driver-upgrade-state"
_AT_REST = ("", "upgrade-done", "upgrade-failed")
_SHARED_BY_ALL_PODS = [("daemonsets", key) for key in ("tolerations", "priorityClassName", "labels", "annotations")]
_SERIES = (
    Series("23.9", "1.22", "1.29"),
    Series("24.3", "1.22", "1.30"),
    Series("24.6", "1.22", "1.30"),
    Series("24.9", "1.24", "1.31"),
    Series("25.3", "1.29", "1.33"),
    Series("25.10", "1.30", "1.35"),
    Series("26.3", "1.32", "1.36"),
    Series("26.7", "1.33", "1.36"),
)


def has_gpu(node: Obj) -> bool:
    return any(labels_of(node).get(label) == "true" for label in PCI_LABELS)


def _gpu_pods(reader: Reader, removal: Removal) -> list[Finding]:
    if not (removal.whole or removal.takes(CLUSTER_POLICY) or removal.takes(DRIVER)):
        return []
    loss = "the driver and device plugin"
    return gpus_in_use(reader, "nvidia", "NVIDIA GPUs", lambda name: name.startswith(f"{GROUP}/"), loss)


def _writers(node: Obj, label: str) -> set[str]:
    entries = node["metadata"].get("managedFields") or []
    return {
        e.get("manager", "") for e in entries if dig(e, "fieldsV1", "f:metadata", "f:labels", f"f:{label}") is not None
    }


def _is_operators_label(node: Obj, label: str, value: str) -> bool:
    if label.startswith(f"{GROUP}/") and _writers(node, label) & _NODE_POOLS:
        return False
    if label.startswith(DEPLOY_PREFIX):
        # `false`, and the `operands` switch, are how an administrator keeps operands off a node.
        return value != "false" and label != DEPLOY_PREFIX + "operands"
    if label == MIG_CONFIG:
        return OPERATOR_MANAGER in _writers(node, label)
    if label == PRESENT:
        return OPERATOR_MANAGER in (_writers(node, label) or {OPERATOR_MANAGER})
    return label in (UPGRADE_STATE, f"{MIG_CONFIG}.state")


def _node_marks(node: Obj) -> NodeMarks:
    return NodeMarks(
        labels=frozenset(key for key, value in labels_of(node).items() if _is_operators_label(node, key, value)),
        annotations=frozenset(key for key in annotations_of(node) if key.startswith(f"{GROUP}/gpu-driver-upgrade")),
    )


def _host_state(reader: Reader) -> list[Finding]:
    nodes = refs(reader.each(kinds.NODE, labels=f"{DEPLOY_PREFIX}driver=true", metadata_only=True))
    return Finding(
        "reboot-may-be-needed",
        f"NVIDIA's kernel modules may still be loaded on {count(len(nodes), 'node')}",
        cause="Removing the driver pods does not always unload them, or lift an interrupted upgrade's cordon.",
        fix="Reboot these nodes before another driver is installed, and check them for a cordon.",
        objects=nodes,
        addon="nvidia",
        severity=Severity.WARNING,
    ).if_any_objects()


def _readiness(reader: Reader, inventory: Sequence[Ref]) -> Verdict:
    """Judge the operator's readiness. Its own `ready` is not enough, as it also says so when it sees no GPU."""
    policy = next((reader.get(ref) for ref in inventory if ref.kind == CLUSTER_POLICY), None)
    if policy is None:
        return Verdict(unverified="the stack has no ClusterPolicy")
    nodes = list(filter(has_gpu, reader.each(kinds.NODE)))
    if not nodes:
        return Verdict(unverified="no node has an NVIDIA GPU")
    state, ready = dig(policy, "status", "state", default="no state"), condition(policy, "Ready")
    if state == "ready" and ready.get("reason", "Reconciled") == "Reconciled":
        return Verdict(waiting=_shortfall(policy, nodes))
    down = [node for node in nodes if not holds(node, "Ready")]
    if state == "notReady" and down and _waits_only_for(reader, policy, len(down)):
        return Verdict(_shortfall(policy, nodes), f"the operator is not ready while {some(map(name_of, down))} is down")
    detail = condition(policy, "Error").get("message") or ready.get("reason") or "no detail"
    return Verdict(waiting=f"ClusterPolicy {name_of(policy)} reports {state} ({detail})")


def _waits_only_for(reader: Reader, policy: Obj, down: int) -> bool:
    """Tell whether the operator only lacks pods on nodes that are down, which must not fail every run."""
    daemons = reader.each(kinds.DAEMON_SET, dig(policy, "status", "namespace", default=""))
    own = [each["status"] for each in daemons if any(owner["uid"] == uid_of(policy) for owner in owners_of(each))]
    lags = [status["desiredNumberScheduled"] - status["numberReady"] for status in own]
    return 0 < max(lags, default=0) <= down


def _shortfall(policy: Obj, nodes: Sequence[Obj]) -> str:
    """Say what the nodes still lack, or "". Just after an update, the policy's state is still the old one."""

    def running(operand: str) -> list[Obj]:
        return [
            node for node in nodes if labels_of(node).get(DEPLOY_PREFIX + operand) == "true" and holds(node, "Ready")
        ]

    driver = dig(policy, "spec", "driver", default={})
    wanted = (
        str(driver.get("version", "")) if driver.get("enabled", True) and not driver.get("useNvidiaDriverCRD") else ""
    )
    # A precompiled driver is named by its branch alone, and a digest says nothing.
    release = re.match(r"[\d.]*", wanted)
    prefix = f"{release.group()}." if release and release.group() else ""
    if old := [
        node for node in running("driver") if driver_version(node) and not f"{driver_version(node)}.".startswith(prefix)
    ]:
        return f"{some(map(name_of, old))} still run driver {driver_version(old[0])}, not {wanted}"
    plugins = running("device-plugin") if dig(policy, "spec", "devicePlugin", "enabled", default=True) else []
    return "no node has an allocatable GPU" if plugins and offers_none(plugins, f"{GROUP}/") else ""


def driver_version(node: Obj) -> str:
    labels = labels_of(node)
    older = (labels.get(f"{GROUP}/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    return labels.get(f"{GROUP}/cuda.driver-version.full") or ".".join(filter(None, older))


def _upgrade_activity(reader: Reader) -> Iterator[tuple[Ref, str]]:
    for node in reader.each(kinds.NODE, metadata_only=True):
        labels = labels_of(node)
        if (state := labels.get(UPGRADE_STATE, "")) not in _AT_REST:
            yield Ref.of(node), state
        elif any("paused-for-driver-upgrade" in value for value in labels.values()):
            yield Ref.of(node), "paused-for-driver-upgrade"


def _changes_driver(planned: Obj, live: Obj) -> bool:
    if planned["kind"] == "NVIDIADriver":
        return would_change(planned, live, "spec")
    drivers = [dig(policy, "spec", "driver", default={}) for policy in (planned, live)]
    if planned["kind"] != "ClusterPolicy" or not any(driver.get("enabled", True) for driver in drivers):
        return False
    # The policy for upgrades restarts nothing. GDS and GDRCopy are containers of the driver's pod.
    sidecars = [(name,) for name in ("gds", "gdrcopy") if any(dig(p, "spec", name, "enabled") for p in (planned, live))]
    fields = [("driver", key) for key in {*drivers[0], *drivers[1]} - {"upgradePolicy"}]
    return any(would_change(planned, live, "spec", *field) for field in (*fields, *sidecars, *_SHARED_BY_ALL_PODS))


def _priority_classes(resource: Obj) -> list[str]:
    path = {CLUSTER_POLICY: ("spec", "daemonsets"), DRIVER: ("spec",)}.get(Kind.of(resource))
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
        "The driver cannot be built, as no headers were found for the node's kernel.",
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
    chart="gpu-operator",
    repo="https://helm.ngc.nvidia.com/nvidia",
    namespace="gpu-operator",
    release="gpu-operator",
    version_prefix="v",
    newest="v26.3.3",
    hooks=(
        Hook("*-upgrade-crd*", "The rendered CRDs are applied first, and awaited."),
        Hook("*-cleanup-crd*", "The drain deletes the resources, and the CRDs go after them."),
        Hook("*-cleanup-gpucluster*", "The drain deletes the GPUCluster while the operator runs."),
    ),
    bundles=(Bundled("node-feature-discovery", "nfd", "nfd.enabled"),),
    requires=("nfd",),
    privileged=True,
    timeout=1800,  # Building and loading a driver can take twenty minutes.
    nfd_needs=NfdNeeds(
        classes=("02", "0200", "0207", "0300", "0302"),
        fields=(("vendor",), ("class", "vendor")),
        labels=(f"{nfd.FEATURE_PREFIX}system-os_release.ID", f"{nfd.FEATURE_PREFIX}system-os_release.VERSION_ID"),
        tolerations=(
            {"key": "node-role.kubernetes.io/control-plane", "operator": "Equal", "value": "", "effect": "NoSchedule"},
            {"key": f"{GROUP}/gpu", "operator": "Exists", "effect": "NoSchedule"},
        ),
    ),
    device_plugin=DevicePlugin(
        CLUSTER_POLICY,
        lambda policy: {f"{GROUP}/gpu"} if dig(policy, "spec", "devicePlugin", "enabled", default=True) else set(),
        "devicePlugin.enabled",
    ),
    node_selectors=((DRIVER, "nodeSelector"),),
    operand_images=nvidia_images.operand_images,
    use_pull_secrets=nvidia_images.use_pull_secrets,
    operand_priority_classes=_priority_classes,
    crd_groups=(GROUP,),
    is_controller=lambda deployment: any(
        container.get("command") == ["gpu-operator"] for container in containers(deployment)
    ),
    readiness=_readiness,
    upgrades=Upgrades(
        _SERIES,
        may_skip_series=False,
        # A new version of the operator nearly always brings a new driver too.
        rollout=Rollout("NVIDIA's driver", _changes_driver, lambda reader, _: gpu_work(reader, has_gpu, f"{GROUP}/")),
        activity=_upgrade_activity,
        spec_values={CLUSTER_POLICY: ""},
    ),
    in_use=_gpu_pods,
    drain_order=(Kind(GROUP, "GPUCluster", ""), DRIVER, CLUSTER_POLICY),
    finalizers=frozenset({f"gpucluster.{GROUP}/dra-resourceclaim"}),
    runtime_objects=(
        RuntimeObject.named(kinds.LEASE, LEADER_LEASE),
        RuntimeObject(nfd.NODE_FEATURE, lambda feature, _: name_of(feature).startswith(FEATURES_PREFIX)),
    ),
    operand_kinds=(kinds.DAEMON_SET, kinds.POD, kinds.SERVICE, kinds.CONFIG_MAP, kinds.RUNTIME_CLASS, *kinds.RBAC),
    node_marks=_node_marks,
    aftermath=_host_state,
    hints=_HINTS,
    status_kinds=(CLUSTER_POLICY,),
    related_kinds=(
        Kind("config.openshift.io", "ClusterVersion", ""),
        Kind("machine.openshift.io", "Machine", ""),
        *(Kind("kubevirt.io", name, "") for name in ("KubeVirt", "VirtualMachineInstance")),
    ),
    gpus=Gpus(f"{GROUP}/gpu", has_gpu, driver_version, ("nvidia-smi", "-L"), runtime_class="nvidia"),
)
