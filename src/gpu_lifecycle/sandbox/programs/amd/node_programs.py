"""These programs stand in for the operands of AMD's operator that write to the cluster."""

from gpu_lifecycle.sandbox.nodes import hardware_of
from gpu_lifecycle.sandbox.programs.base import DevicePlugin, Program

LABELLER_LABELS = tuple(f"amd.com/gpu.{fact}" for fact in ("device-id", "product-name", "driver-version"))


class Plugin(DevicePlugin):
    """The device plugin advertises AMD's GPUs."""

    resource = "amd.com/gpu"


class Labeller(Program):
    """The node labeller writes the GPU's model and driver version on its node."""

    manager = "k8s-node-labeller"

    def step(self) -> None:
        hardware = hardware_of(self.node)
        facts = (hardware.pci_device, hardware.product, "6.12.12")
        self.label(self.node, dict(zip(LABELLER_LABELS, facts, strict=True)))
