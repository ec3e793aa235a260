"""This module makes simulated nodes. A node's instance type says what hardware the stand-ins find in it."""

from dataclasses import dataclass

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj, annotations_of, condition, dig, labels_of
from gpu_lifecycle.model.text import suggest

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
DEFAULT_NODES = ("cpu", "nvidia", "nvidia")
# On a node: new pods whose names start with the value do not start there. With `boot`, a reboot does not end.
HOLD_ANNOTATION = "sandbox.gpu-lifecycle/hold"
# The command with which a pod reboots its node.
REBOOT = "reboot"
KERNEL = "6.8.0"
REBOOTING = {"conditions": [{"type": "Ready", "status": "False", "reason": "Rebooting"}]}
_UP = {"conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}]}


@dataclass(frozen=True)
class Hardware:
    """This describes the GPUs of a simulated node. By default it has none."""

    pci_class: str = ""
    pci_vendor: str = ""
    pci_device: str = ""
    product: str = ""
    gpus: int = 0


HARDWARE = {
    "cpu": Hardware(),
    "nvidia": Hardware("0302", "10de", "2330", "NVIDIA-H100-80GB-HBM3", 8),
    "amd": Hardware("1200", "1002", "74a1", "AMD_Instinct_MI300X_OAM", 8),
}


def parse_nodes(text: str) -> tuple[str, ...]:
    types = tuple(filter(None, map(str.strip, text.split(","))))
    for unknown in set(types) - HARDWARE.keys():
        raise ConfigError(f"--nodes: unknown type '{unknown}'. {suggest(unknown, HARDWARE)}")
    return types


def hardware_of(node: Obj) -> Hardware:
    return HARDWARE.get(labels_of(node).get(INSTANCE_TYPE, ""), Hardware())


def kernel_of(node: Obj) -> str:
    return str(dig(node, "status", "nodeInfo", "kernelVersion") or KERNEL)


def boot_id(node: Obj) -> str:
    return str(dig(node, "status", "nodeInfo", "bootID") or "first")


def is_held(node: Obj, name: str) -> bool:
    prefix = annotations_of(node).get(HOLD_ANNOTATION)
    return prefix is not None and name.startswith(prefix)


def status_after_boot(node: Obj) -> Obj | None:
    """Return the status with which a rebooting node comes back, or None if it is not about to."""
    if condition(node, "Ready").get("reason") != "Rebooting" or is_held(node, "boot"):
        return None
    return {**_UP, "nodeInfo": {"bootID": f"boot-{node['metadata']['resourceVersion']}"}}


def simulated_node(name: str, instance_type: str) -> Obj:
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        INSTANCE_TYPE: instance_type,
    }
    capacity = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "250"}
    status = {"capacity": capacity, "allocatable": capacity, **_UP}
    # Every kubelet writes this. nfd-master's patches fail on a node that has no annotation at all.
    annotations = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
    return kinds.NODE.new(name, metadata={"labels": labels, "annotations": annotations}, status=status)
