"""This module lists the objects that AMD's operator makes for a DeviceConfig."""

from collections.abc import Sequence
from typing import NamedTuple

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, dig, labels_of, name_of, namespace_of
from gpu_lifecycle.model.workloads import image_tag
from gpu_lifecycle.sandbox.programs import kmm
from gpu_lifecycle.sandbox.programs.daemons import container, daemon_set, service
from gpu_lifecycle.sandbox.programs.nfd import FEATURE, SYSTEM_LABELS

REMEDIATION_STATUS = Kind("amd.com", "RemediationWorkflowStatus", "v1alpha1")
_WORKFLOW_TEMPLATE = Kind("argoproj.io", "WorkflowTemplate", "v1alpha1")


class _Operand(NamedTuple):
    name: str
    section: str
    switch: str = "enable"
    image: str = "image"
    needs_driver: bool = True


_OPERANDS = (
    _Operand("device-plugin", "devicePlugin", "enableDevicePlugin", "devicePluginImage"),
    _Operand("node-labeller", "devicePlugin", "enableNodeLabeller", "nodeLabellerImage", needs_driver=False),
    _Operand("metrics-exporter", "metricsExporter"),
    _Operand("test-runner", "testRunner"),
    _Operand("device-config-manager", "configManager"),
)


def selector_of(config: Obj) -> dict[str, str]:
    return dig(config, "spec", "selector") or {f"{FEATURE}amd-gpu": "true"}


def is_on(config: Obj, section: str, switch: str = "enable") -> bool:
    return bool(dig(config, "spec", section, switch, default=switch != "enable"))


def workloads(config: Obj) -> list[tuple[Obj, bool]]:
    """Return the DaemonSets and the Service that a DeviceConfig can own, each with whether its spec asks for it."""
    metrics = service(f"{name_of(config)}-metrics-exporter", namespace_of(config), 5000)
    daemon_sets = [(_daemon_set(config, each), is_on(config, each.section, each.switch)) for each in _OPERANDS]
    return [*daemon_sets, (metrics, is_on(config, "metricsExporter"))]


def _daemon_set(config: Obj, operand: _Operand) -> Obj:
    waits = operand.needs_driver and is_on(config, "driver")
    tag = image_tag({"image": dig(config, "spec", operand.section, operand.image, default="")})
    spec = {
        "nodeSelector": {**selector_of(config), **({kmm.ready_label(config): ""} if waits else {})},
        "containers": [container(f"amd-{operand.name}", tag or "latest")],
    }
    return daemon_set(f"{name_of(config)}-{operand.name}", namespace_of(config), spec)


def _system_of(node: Obj) -> str:
    return "-".join(labels_of(node).get(label, "unknown") for label in SYSTEM_LABELS)


def build_recipes(config: Obj, nodes: Sequence[Obj]) -> list[Obj]:
    name, namespace = name_of(config), namespace_of(config)
    return [
        kinds.CONFIG_MAP.new(f"{each}-{name}-{namespace}", namespace) for each in sorted(set(map(_system_of, nodes)))
    ]


def module(config: Obj, node: Obj) -> Obj:
    """Build the Module, for the system of the given node."""
    driver = config["spec"]["driver"]
    tag = f"{_system_of(node)}-{kmm.KERNEL_VARIABLE}-{driver.get('version', 'default')}"
    loader = {
        "modprobe": {"moduleName": "amdgpu"},
        "kernelMappings": [{"regexp": ".*", "containerImage": f"{driver.get('image', 'stand-in/amdgpu')}:{tag}"}],
        **({"version": driver["version"]} if driver.get("version") else {}),
    }
    spec = {"selector": selector_of(config), "moduleLoader": {"container": loader}}
    return kmm.MODULE.new(name_of(config), namespace_of(config), spec=spec)


def workflow_templates(config: Obj) -> list[Obj]:
    names = ("event-notify-template", "default-template")
    return [_WORKFLOW_TEMPLATE.new(name, namespace_of(config), spec={"entrypoint": "main"}) for name in names]
