"""These programs stand in for the operands of NVIDIA's operator that write to the cluster."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, holds
from gpu_lifecycle.model.workloads import containers, image_tag, runs_image
from gpu_lifecycle.sandbox.nodes import hardware_of
from gpu_lifecycle.sandbox.programs.base import DevicePlugin, Program
from gpu_lifecycle.sandbox.programs.nfd import NODE_FEATURE, node_feature
from gpu_lifecycle.sandbox.programs.nvidia.gpu_cluster import DRA_DRIVER
from gpu_lifecycle.sandbox.programs.nvidia.node_labels import GPU
from gpu_lifecycle.sandbox.programs.nvidia.operands import DRIVER

_DRIVER_VERSION = "nvidia.com/cuda.driver-version.full"
_RESOURCE_SLICE = Kind("resource.k8s.io", "ResourceSlice")


class Plugin(DevicePlugin):
    """The device plugin advertises NVIDIA's GPUs."""

    resource = GPU


class FeatureDiscovery(Program):
    """GPU Feature Discovery publishes the node's GPU model, count and driver version as a NodeFeature."""

    manager = "gpu-feature-discovery"

    def step(self) -> None:
        if not self.world.serves(NODE_FEATURE):
            return
        hardware, name = hardware_of(self.node), f"nvidia-features-for-{self.node_name}"
        labels = {f"{GPU}.product": hardware.product, f"{GPU}.count": str(hardware.gpus)}
        published = self.world.get(NODE_FEATURE.named(name, self.namespace))
        if version := self._running_driver() or dig(published, "spec", "labels", _DRIVER_VERSION):
            labels[_DRIVER_VERSION] = version
        self.ensure(node_feature(name, self.namespace, self.node_name, labels))

    def _running_driver(self) -> str:
        for pod in self.world.all(kinds.POD, self.namespace):
            if pod["spec"].get("nodeName") == self.node_name and runs_image(pod, DRIVER) and holds(pod, "Ready"):
                return image_tag(containers(pod)[0]).rpartition("-")[0]
        return ""


class KubeletPlugin(Program):
    """The DRA driver's kubelet plugin publishes the node's GPUs as a ResourceSlice while it runs."""

    manager = "gpu-kubelet-plugin"

    @property
    def _slice(self) -> Ref:
        return _RESOURCE_SLICE.named(f"{self.node_name}-{DRA_DRIVER}")

    def step(self) -> None:
        spec = {
            "driver": DRA_DRIVER,
            "nodeName": self.node_name,
            "pool": {"name": self.node_name, "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": f"gpu-{index}"} for index in range(hardware_of(self.node).gpus)],
        }
        self.ensure(_RESOURCE_SLICE.new(self._slice.name, spec=spec), self.node)

    def stop(self) -> None:
        self.remove(self._slice)  # A kubelet does this for a plugin that has gone.
