"""This module names the kinds, labels and taints of AMD's operator, and reads the sections of a DeviceConfig."""

from gpu_lifecycle.catalog import nfd
from gpu_lifecycle.model.objects import Kind, Obj, dig, has_labels, name_of

GROUP = "amd.com"
GPU = f"{GROUP}/gpu"
DEVICE_CONFIG = Kind(GROUP, "DeviceConfig", "")
OPERATOR_PREFIX = f"gpu.operator.{GROUP}/"
UPGRADE_TAINT = "amd-gpu-driver-upgrade"
UNHEALTHY_TAINT = "amd-gpu-unhealthy"
FAILED_STATES = ("Failed", "Timed-Out")  # How they end.
RETRY_UPGRADE = (
    "Read the operator's log, and fix what failed. Then run "
    f"`kubectl label node NODE operator.{GROUP}/gpu-driver-upgrade-state=upgrade-required --overwrite`."
)
GPU_LABELS = (f"{nfd.FEATURE_PREFIX}amd-gpu", f"{nfd.FEATURE_PREFIX}amd-vgpu")


def section_of(config: Obj, path: str) -> Obj:
    section: Obj = dig(config, "spec", *path.split("."), default={}) if Kind.of(config) == DEVICE_CONFIG else {}
    return section


def selects(config: Obj, node: Obj) -> bool:
    return has_labels(node, section_of(config, "selector") or {GPU_LABELS[0]: "true"})


def upgrade_state(config: Obj, node: Obj) -> str:
    """Return the operator's own word for a node's upgrade. With upgrades off, nothing keeps that true."""
    path = ("status", "nodeModuleStatus", name_of(node), "status")
    return str(dig(config, *path, default="")) if upgrades_by_itself(config) else ""


def upgrades_by_itself(config: Obj) -> bool:
    """The chart turns the policy off. A policy that does not say is on."""
    return dig(section_of(config, "driver"), "upgradePolicy", default={"enable": False}).get("enable") is not False


def manages_driver(config: Obj) -> bool:
    return bool(section_of(config, "driver").get("enable"))
