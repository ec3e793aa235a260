"""This module names the kinds, labels and annotations of NVIDIA's operator."""

from gpu_lifecycle.catalog import nfd
from gpu_lifecycle.model.objects import Kind

GROUP = "nvidia.com"
GPU = f"{GROUP}/gpu"
DRA_DRIVER = f"gpu.{GROUP}"
CLUSTER_POLICY, DRIVER, GPU_CLUSTER = (
    Kind(GROUP, name, "") for name in ("ClusterPolicy", "NVIDIADriver", "GPUCluster")
)
COMPUTE_DOMAIN = Kind(f"resource.{GROUP}", "ComputeDomain", "")
OPERATOR_MANAGER = "gpu-operator"

PCI_LABELS = tuple(f"{nfd.FEATURE_PREFIX}pci-{device}.present" for device in ("10de", "0302_10de", "0300_10de"))
PRESENT = f"{GPU}.present"
DEPLOY_PREFIX = f"{GPU}.deploy."
DRIVER_OWNER = f"{GPU}-operator.driver.owner"
MIG_CONFIG = f"{GROUP}/mig.config"
MIG_STATE = f"{MIG_CONFIG}.state"

UPGRADE_PREFIX = f"{GPU}-driver-upgrade"
UPGRADE_STATE = f"{UPGRADE_PREFIX}-state"
UPGRADE_SKIP = f"{UPGRADE_PREFIX}.skip"
QUEUED, DONE, FAILED = "upgrade-required", "upgrade-done", "upgrade-failed"
# The values that the driver's and MIG's managers give the operands' labels while they work on a node.
PAUSED = "paused-for-"  # Those of vGPUs and confidential computing have such values too.
PAUSED_FOR_DRIVER, PAUSED_FOR_MIG = f"{PAUSED}driver-upgrade", f"{PAUSED}mig-change"
