"""Pulumi components for GPU operator stacks.

platform.py                                     GpuPlatform: any set of add-ons on one cluster
operator, kueue, nfd, csi, cert_manager, addon  one add-on each, with its place in the order
crds, webhooks, apiservices, hooks, objects     the parts of an install
graph.py, install.py                            the edges between all of these
providers/                                      the dynamic providers that strip finalizers and reap webhooks
"""

from gpu_components.addon import Addon
from gpu_components.apiservices import ApiServices
from gpu_components.cert_manager import CertManager
from gpu_components.crds import Crds
from gpu_components.csi import CsiDriver
from gpu_components.kueue import Kueue
from gpu_components.nfd import NodeFeatureDiscovery
from gpu_components.operator import Operator
from gpu_components.platform import GpuPlatform
from gpu_components.program import run
from gpu_components.webhooks import Webhooks
from gpu_lifecycle.model.settings import AddonSettings, ClusterSettings, StackSettings

__all__ = [
    "Addon",
    "AddonSettings",
    "ApiServices",
    "CertManager",
    "ClusterSettings",
    "Crds",
    "CsiDriver",
    "GpuPlatform",
    "Kueue",
    "NodeFeatureDiscovery",
    "Operator",
    "StackSettings",
    "Webhooks",
    "run",
]
