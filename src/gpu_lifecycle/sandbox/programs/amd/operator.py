"""This program stands in for AMD's operator."""

from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    dig,
    has_labels,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
)
from gpu_lifecycle.sandbox.programs import kmm
from gpu_lifecycle.sandbox.programs.amd import operands
from gpu_lifecycle.sandbox.programs.amd.node_programs import LABELLER_LABELS
from gpu_lifecycle.sandbox.programs.amd.upgrade import DriverUpgrade, release
from gpu_lifecycle.sandbox.programs.base import Leader, contains
from gpu_lifecycle.sandbox.programs.daemons import pods_of

DEVICE_CONFIG = Kind("amd.com", "DeviceConfig", "v1alpha1")
_FINALIZER = "amd.node.kubernetes.io/deviceconfig-finalizer"
_COUNTERS = ("desiredNumber", "availableNumber", "nodesMatchingSelectorNumber")
_COUNTED = {"devicePlugin": "device-plugin", "metricsExporter": "metrics-exporter"}


def _driver_label(config: Obj) -> str:
    return f"gpu.operator.amd.com/{namespace_of(config)}.{name_of(config)}.driver"


def _module_ref(config: Obj) -> Ref:
    return kmm.MODULE.named(name_of(config), namespace_of(config))


class Operator(Leader):
    """The operator makes each DeviceConfig's operands and KMM Module, upgrades its driver, and holds its finalizer."""

    manager = "manager"
    lease = "gpu.amd.com"

    def reconcile(self) -> None:
        for config in self.world.all(DEVICE_CONFIG):
            nodes = [node for node in self.world.all(kinds.NODE) if has_labels(node, operands.selector_of(config))]
            if is_terminating(config):
                self._finalize(config, nodes)
            elif nodes:
                self._reconcile(self.guard(config, _FINALIZER, in_use=True), nodes)
            else:
                self.report(config, {"Ready": (False, "NoMatchingNodes")})

    def _reconcile(self, config: Obj, nodes: Sequence[Obj]) -> None:
        if operands.is_on(config, "driver"):
            nodes = self._install_driver(config, nodes)
        elif self.world.get(_module_ref(config)):
            self._remove_driver(config, nodes)
        for obj, is_wanted in operands.workloads(config):
            if is_wanted:
                self.ensure(obj, config)
            else:
                self.remove(Ref.of(obj), config)
        self._add_extras(config)
        self._report(config, DriverUpgrade(self, config, nodes).step())

    def _install_driver(self, config: Obj, nodes: Sequence[Obj]) -> list[Obj]:
        """Make the Module. A node that has a version keeps it until an upgrade or an administrator changes it."""
        for obj in (*operands.build_recipes(config, nodes), operands.module(config, nodes[0])):
            self.ensure(obj, config)
        label, version = kmm.version_label(config), config["spec"]["driver"].get("version")
        marked = [self.label(node, {_driver_label(config): "container"}) for node in nodes]
        return [self.label(node, {label: labels_of(node).get(label, version)}) for node in marked]

    def _remove_driver(self, config: Obj, nodes: Sequence[Obj]) -> bool:
        """Delete the Module and the driver's labels, and tell whether any of that is still there."""
        labels = (_driver_label(config), kmm.version_label(config))
        unmarked = [self.label(node, {labels[0]: None}) for node in nodes]
        has_module = self.remove(_module_ref(config))
        unmarked = [self.label(node, {labels[1]: None}) for node in unmarked]
        return has_module or any(label in labels_of(node) for node in unmarked for label in labels)

    def _add_extras(self, config: Obj) -> None:
        """Make what the config manager and remediation need. Two of these objects have no owner, and so stay."""
        if operands.is_on(config, "configManager"):
            self.ensure(kinds.CONFIG_MAP.new("default-dcm-config", namespace_of(config)))
        if operands.is_on(config, "remediationWorkflow") and self.world.serves(operands.REMEDIATION_STATUS):
            for template in operands.workflow_templates(config):
                self.ensure(template, config)
            self.ensure(operands.REMEDIATION_STATUS.new("default", namespace_of(config)))

    def _report(self, config: Obj, entries: dict[str, Obj]) -> None:
        """Say `Ready` whatever the nodes do. News about a node is written with the counters of an older copy."""
        gone = dict.fromkeys(dig(config, "status", "nodeModuleStatus", default={}))
        loader = dig(self.world.get(_module_ref(config)), "status", "moduleLoader")
        status = {
            "observedGeneration": config["metadata"]["generation"],
            "nodeModuleStatus": {**gone, **entries},
            "driver": {key: loader.get(key) for key in _COUNTERS} if loader else None,
        }
        if contains(config, {"status": status}):
            status |= {section: self._counters(config, operand) for section, operand in _COUNTED.items()}
        self.report(config, {"Ready": (True, "OperatorReady")}, **status)

    def _counters(self, config: Obj, operand: str) -> Obj | None:
        daemons = self.world.get(kinds.DAEMON_SET.named(f"{name_of(config)}-{operand}", namespace_of(config)))
        desired = dig(daemons, "status", "desiredNumberScheduled")
        available = None if self.keeps_stale_status(config) else dig(daemons, "status", "numberAvailable") or None
        return dict(zip(_COUNTERS, (desired, available, available), strict=True)) if desired else None

    def _finalize(self, config: Obj, nodes: Sequence[Obj]) -> None:
        """Remove the operands and labels. Like the real operator, clean only the nodes that still match."""
        nodes = [release(self, config, node) for node in nodes]
        left = [self.remove(Ref.of(obj), config) or pods_of(self.world, obj) for obj, _ in operands.workloads(config)]
        if not any(left):
            nodes = [self.label(node, dict.fromkeys(LABELLER_LABELS)) for node in nodes]
        is_labelled = any(label in labels_of(node) for node in nodes for label in LABELLER_LABELS)
        has_driver = self._remove_driver(config, nodes)
        self.guard(config, _FINALIZER, in_use=any(left) or is_labelled or has_driver)
