"""This module says how NVIDIA's GPUs show on a node, how pods reach them, and why a node may offer none."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog.gpu_pods import reaches_devices
from gpu_lifecycle.catalog.nvidia import names
from gpu_lifecycle.catalog.nvidia.counts import promised
from gpu_lifecycle.catalog.nvidia.names import DEPLOY_PREFIX, GROUP
from gpu_lifecycle.catalog.symptoms import Devices, Gpus, Incident, Shortage
from gpu_lifecycle.model.managed import last_label_write
from gpu_lifecycle.model.objects import Obj, dig, labels_of, name_of
from gpu_lifecycle.model.scheduling import is_up

_RETRY_MIG = (
    "Read the log of nvidia-mig-manager on the node. Stop whatever still uses its GPUs, check that the layout exists "
    "for this model, and reboot if the log asks for it. Then delete that pod to make it retry."
)


def has_gpu(node: Obj) -> bool:
    return any(labels_of(node).get(label) == "true" for label in names.PCI_LABELS)


def driver_version(node: Obj) -> str:
    labels = labels_of(node)
    older = (labels.get(f"{GROUP}/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    return labels.get(f"{GROUP}/cuda.driver-version.full") or ".".join(filter(None, older))


def plugin_resources(policy: Obj) -> set[str]:
    return {names.GPU} if dig(policy, "spec", "devicePlugin", "enabled", default=True) else set()


def runtime_class(policy: Obj) -> str:
    """The operator gives its RuntimeClass a handler of the same name."""
    return str(dig(policy, "spec", "operator", "runtimeClass") or "nvidia")


def paused_labels(node: Obj, reason: str) -> list[str]:
    return [key for key, value in labels_of(node).items() if key.startswith(DEPLOY_PREFIX) and reason in value]


def _should_offer(resources: Sequence[Obj], node: Obj) -> bool:
    """The operator sets the operand's label, unless an administrator has opted out or the node is for machines."""
    operands = [
        *("device-plugin" for policy in names.CLUSTER_POLICY.among(resources) if plugin_resources(policy)),
        *("dra-driver" for _ in names.GPU_CLUSTER.among(resources)),
    ]
    return is_up(node) and any(labels_of(node).get(DEPLOY_PREFIX + each) == "true" for each in operands)


def _shortage(node: Obj) -> Shortage | None:
    def since(label: str) -> str | None:
        return last_label_write(node, label) or None

    state = labels_of(node).get(names.MIG_STATE, "")
    for_mig, for_driver = (paused_labels(node, why) for why in (names.PAUSED_FOR_MIG, names.PAUSED_FOR_DRIVER))
    if for_mig or state == "failed":
        paused = f"The node's operand labels are set to {names.PAUSED_FOR_MIG}. " if for_mig else ""
        return Shortage(
            f"{paused}The change to MIG layout '{labels_of(node).get(names.MIG_CONFIG, '')}' has not finished: "
            f"{names.MIG_STATE} is '{state}'.",
            _RETRY_MIG,
            since(for_mig[0]) if for_mig else None,
            has_failed=state == "failed",
        )
    if for_driver:
        return Shortage(
            f"The node's operand labels are set to {names.PAUSED_FOR_DRIVER}, and the driver's pod has not restored "
            "them.",
            "Read the log of k8s-driver-manager in that pod. If the driver runs, set those labels to `true`.",
            since(for_driver[0]),
        )
    if others := paused_labels(node, names.PAUSED):
        return Shortage(
            f"The node's operand labels are set to {labels_of(node)[others[0]]}, and the component that paused the "
            "operands has not restored them.",
            "Read the log of the node's manager for that change, such as the vGPU device manager or the CC manager.",
            since(others[0]),
        )
    return None


def _incidents(resources: Sequence[Obj], node: Obj) -> Iterator[Incident]:
    labels = labels_of(node)
    if labels.get(names.UPGRADE_STATE) == names.FAILED:
        yield Incident(
            "driver-upgrade-failed",
            "NVIDIA's driver upgrade has failed",
            f"{names.UPGRADE_STATE} is {names.FAILED}. A failed node stays cordoned, and blocks the upgrade of the "
            "other nodes.",
            "Read the node's events, and check that the operator and the driver's pod are running. Then run `kubectl "
            f"label node NODE {names.UPGRADE_STATE}={names.QUEUED} --overwrite`.",
        )
    if labels.get(names.MIG_STATE) == "failed":
        yield Incident(
            "mig-config-failed",
            f"The change to MIG layout '{labels.get(names.MIG_CONFIG, '')}' has failed",
            f"{names.MIG_STATE} is 'failed', so the GPUs are not partitioned as {names.MIG_CONFIG} asks.",
            _RETRY_MIG,
        )


def _is_reached_by(pod: Obj, has_runtime: bool) -> bool:
    return reaches_devices(pod, "NVIDIA_VISIBLE_DEVICES", GROUP, "/dev/nvidia", by_default=has_runtime)


# A GPU can be offered under any name, such as its model's or its PCI id. So all count but the Network Operator's NICs.
DEVICES = Devices(
    r"nvidia\.com/(.*gpu.*|(?!host_?dev|mlnx|mellanox|rdma|roce|sriov|infiniband).+)",
    r"(.+\.)?(gpu|mig|compute-domain)\.nvidia\.com",
    _is_reached_by,
    has_gpu,
    handlers=lambda reader: ["nvidia*", *map(runtime_class, reader.each(names.CLUSTER_POLICY))],
)
GPUS = Gpus(
    names.GPU,
    names.DRA_DRIVER,
    DEVICES,
    driver_version,
    _should_offer,
    is_plugin=lambda daemons: (
        name_of(daemons) in ("nvidia-device-plugin-daemonset", "nvidia-dra-driver-kubelet-plugin")
    ),
    smoke_command=("nvidia-smi", "-L"),
    runtime_class="nvidia",
    shortage=_shortage,
    incidents=_incidents,
    promised=promised,
)
