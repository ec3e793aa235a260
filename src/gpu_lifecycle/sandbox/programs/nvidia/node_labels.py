"""This module labels nodes as NVIDIA's operator does. Nothing takes the labels back when the operator goes."""

from collections.abc import Sequence

from gpu_lifecycle.model.objects import Obj, dig, labels_of
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.nfd import FEATURE, SYSTEM_LABELS

GPU = "nvidia.com/gpu"
PRESENT, DEPLOY = f"{GPU}.present", f"{GPU}.deploy."
POLICY_SWITCHES = (
    "container-toolkit",
    "dcgm",
    "dcgm-exporter",
    "device-plugin",
    "driver",
    "gpu-feature-discovery",
    "node-status-exporter",
    "operator-validator",
)
_PCI_LABELS = tuple(f"{FEATURE}pci-{device}.present" for device in ("10de", "0302_10de", "0300_10de"))
_MIG_MODELS = ("H100", "A100", "A30")


def has_gpu(node: Obj) -> bool:
    return any(labels_of(node).get(label) == "true" for label in _PCI_LABELS)


def system_of(node: Obj) -> str:
    """Name a node's operating system as the tags of driver images do: `ubuntu24.04`."""
    return "".join(labels_of(node).get(label, "") for label in SYSTEM_LABELS)


def label_node(program: Program, node: Obj, switches: Sequence[str], policy: Obj | None) -> Obj:
    """Give a node the switches that it lacks. One that an administrator has set stays as it is."""
    current = labels_of(node)
    none = dict.fromkeys(DEPLOY + switch for switch in (*switches, "mig-manager"))
    if not has_gpu(node):
        return program.label(node, {**none, PRESENT: "false"}) if current.get(PRESENT) == "true" else node
    if current.get(DEPLOY + "operands") == "false":
        return program.label(node, {**none, PRESENT: "true"})
    defaults = {DEPLOY + switch: "true" for switch in switches}
    if policy and any(model in current.get(f"{GPU}.product", "") for model in _MIG_MODELS):
        defaults[DEPLOY + "mig-manager"] = "true"
        manager = dig(policy, "spec", "migManager", default={})
        if manager.get("enabled") is not False and dig(manager, "config", "default") == "all-disabled":
            defaults["nvidia.com/mig.config"] = "all-disabled"
    missing = {key: value for key, value in defaults.items() if key not in current}
    return program.label(node, {**missing, PRESENT: "true"})
