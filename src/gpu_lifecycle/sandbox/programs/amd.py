"""These programs stand in for AMD's operator and two of its operands. No driver is ever loaded."""

from gpu_lifecycle.catalog import amd, kmm
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, Ref, dig, has_labels, is_terminating, labels_of, name_of, namespace_of
from gpu_lifecycle.sandbox.nodes import hardware_of
from gpu_lifecycle.sandbox.programs.base import DevicePlugin, Program, daemon_set

# Each operand, with its switch under `spec.devicePlugin`.
_OPERANDS = {"device-plugin": "enableDevicePlugin", "node-labeller": "enableNodeLabeller"}


def _driver_label(config: Obj) -> str:
    return f"{amd.OPERATOR_PREFIX}{namespace_of(config)}.{name_of(config)}.driver"


def _operands(config: Obj) -> list[tuple[Obj, bool]]:
    """Return each object that a DeviceConfig can own, with whether its spec asks for it."""
    name, namespace, spec = name_of(config), namespace_of(config), config["spec"]
    selector = spec.get("selector") or {amd.GPU_LABELS[0]: "true"}
    loader = {
        "container": {
            "modprobe": {"moduleName": "amdgpu"},
            "kernelMappings": [{"regexp": ".*", "containerImage": "stand-in/amdgpu:1"}],
        }
    }
    module = kmm.MODULE.new(name, namespace, spec={"selector": selector, "moduleLoader": loader})
    operands = []
    for operand, switch in _OPERANDS.items():
        daemons = daemon_set(f"{name}-{operand}", namespace, f"stand-in/amd-{operand}", selector)
        operands.append((daemons, dig(spec, "devicePlugin", switch, default=True)))
    return [*operands, (module, dig(spec, "driver", "enable", default=False))]


class Operator(Program):
    """The operator makes each DeviceConfig's DaemonSets and KMM Module, and holds its finalizer."""

    manager = "amd-gpu-operator"

    def step(self) -> None:
        self.hold_lease(amd.LEADER_LEASE)
        for config in self.world.all(amd.DEVICE_CONFIG):
            selector = dig(config, "spec", "selector", default={amd.GPU_LABELS[0]: "true"})
            nodes = [node for node in self.world.all(kinds.NODE) if has_labels(node, selector)]
            if is_terminating(config):
                self._finalize(config, nodes)
            elif nodes:
                self._reconcile(config, nodes)
            else:
                self.report(config, {"Ready": (False, "NoMatchingNodes")})

    def _reconcile(self, config: Obj, nodes: list[Obj]) -> None:
        self.guard(config, amd.FINALIZER, in_use=True)
        self.ensure(kinds.CONFIG_MAP.new("default-dcm-config", self.namespace))
        available = len(nodes)
        for operand, is_wanted in _operands(config):
            if not is_wanted:
                self.remove(Ref.of(operand))
                continue
            live = self.ensure(operand, config)
            if operand["kind"] == kinds.DAEMON_SET.name:
                available = min(available, dig(live, "status", "numberReady", default=0))
        for node in nodes if dig(config, "spec", "driver", "enable") else ():
            self.label(node, {_driver_label(config): "container"})
        plugin = {"availableNumber": available, "desiredNumber": len(nodes)}
        generation = config["metadata"]["generation"]
        self.report(config, {"Ready": (True, "OperatorReady")}, observedGeneration=generation, devicePlugin=plugin)

    def _finalize(self, config: Obj, nodes: list[Obj]) -> None:
        """Remove the operands and labels. Like the real operator, clean only the nodes that still match."""
        left = [self.remove(Ref.of(operand)) for operand, _ in _operands(config)]
        for node in nodes if not any(left) else ():
            own = [key for key in labels_of(node) if key == _driver_label(config) or key.startswith(f"{amd.GPU}.")]
            self.label(node, dict.fromkeys(own))
        self.guard(config, amd.FINALIZER, in_use=any(left))


class Plugin(DevicePlugin):
    """The device plugin advertises AMD's GPUs."""

    resource = amd.GPU


class Labeller(Program):
    """The node labeller writes the GPU's model and driver version on its node."""

    manager = "k8s-node-labeller"

    def step(self) -> None:
        hardware = hardware_of(self.node)
        facts = {"device-id": hardware.pci_device, "product-name": hardware.product, "driver-version": "6.12.12"}
        self.label(self.node, {f"{amd.GPU}.{name}": value for name, value in facts.items()})
