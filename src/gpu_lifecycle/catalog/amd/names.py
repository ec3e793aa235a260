"""This module names the kinds, labels and taints of AMD's operator, and reads the sections of a DeviceConfig."""

from gpu_lifecycle.catalog import nfd
from gpu_lifecycle.model.objects import Kind, Obj, dig, has_labels

GROUP = "amd.com"
GPU = f"{GROUP}/gpu"
DEVICE_CONFIG = Kind(GROUP, "DeviceConfig", "")
OPERATOR_PREFIX = f"gpu.operator.{GROUP}/"
UPGRADE_TAINT = "amd-gpu-driver-upgrade"
UNHEALTHY_TAINT = "amd-gpu-unhealthy"
GPU_LABELS = (f"{nfd.FEATURE_PREFIX}amd-gpu", f"{nfd.FEATURE_PREFIX}amd-vgpu")


def section_of(config: Obj, path: str) -> Obj:
    section: Obj = dig(config, "spec", *path.split("."), default={}) if Kind.of(config) == DEVICE_CONFIG else {}
    return section


def selects(config: Obj, node: Obj) -> bool:
    return has_labels(node, section_of(config, "selector") or {GPU_LABELS[0]: "true"})


def manages_driver(config: Obj) -> bool:
    return bool(section_of(config, "driver").get("enable"))
