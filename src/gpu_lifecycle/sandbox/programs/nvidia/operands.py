"""This module lists the objects that NVIDIA's operator makes for a ClusterPolicy."""

from dataclasses import dataclass

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, dig
from gpu_lifecycle.sandbox.programs.daemons import container, daemon_set, service
from gpu_lifecycle.sandbox.programs.nvidia.node_labels import DEPLOY

DRIVER = "nvidia-driver-daemonset"
STARTUP_PROBE = "nvidia-driver-startup-probe"
_PLUGIN, _MPS = "nvidia-device-plugin", "nvidia-device-plugin-mps-control-daemon"
_GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


@dataclass(frozen=True)
class Operand:
    """An operand is a DaemonSet with the objects around it. `section` of the policy configures it."""

    daemons: str
    account: str
    section: str
    switch: str  # The node label, after `nvidia.com/gpu.deploy.`, that places it.
    config_maps: tuple[str, ...] = ()
    is_cluster_wide: bool = True
    sees_gpus: bool = True
    port: int = 0
    also_needs: str = ""


OPERANDS = (
    Operand(DRIVER, "nvidia-driver", "driver", "driver", (STARTUP_PROBE,), sees_gpus=False),
    Operand(
        "nvidia-container-toolkit-daemonset",
        "nvidia-container-toolkit",
        "toolkit",
        "container-toolkit",
        ("nvidia-container-toolkit-entrypoint",),
        is_cluster_wide=False,
        sees_gpus=False,
    ),
    Operand("nvidia-operator-validator", "nvidia-operator-validator", "validator", "operator-validator"),
    Operand(f"{_PLUGIN}-daemonset", _PLUGIN, "devicePlugin", "device-plugin", (f"{_PLUGIN}-entrypoint",)),
    Operand(_MPS, _MPS, "devicePlugin", "device-plugin", also_needs="nvidia.com/mps.capable"),
    Operand(
        "nvidia-dcgm-exporter",
        "nvidia-dcgm-exporter",
        "dcgmExporter",
        "dcgm-exporter",
        is_cluster_wide=False,
        port=9400,
    ),
    Operand("gpu-feature-discovery", "nvidia-gpu-feature-discovery", "gfd", "gpu-feature-discovery"),
    Operand(
        "nvidia-mig-manager",
        "nvidia-mig-manager",
        "migManager",
        "mig-manager",
        ("default-mig-parted-config", "default-gpu-clients", "nvidia-mig-manager-entrypoint"),
    ),
)


def is_enabled(operand: Operand, policy: Obj) -> bool:
    settings = dig(policy, "spec", operand.section, default={})
    return settings.get("enabled") is not False and not settings.get("useNvidiaDriverCRD")


def runtime_class_name(policy: Obj) -> str:
    return str(dig(policy, "spec", "operator", "runtimeClass", default="nvidia"))


def runtime_classes(policy: Obj) -> list[Obj]:
    metadata = {"labels": {"app.kubernetes.io/component": "gpu-operator"}}
    names = (runtime_class_name(policy), "nvidia-legacy", "nvidia-cdi")
    return [kinds.RUNTIME_CLASS.new(name, metadata=metadata, handler=name) for name in names]


def rbac(name: str, namespace: str, *, is_cluster_wide: bool = True) -> list[Obj]:
    def bound(role: Kind, binding: Kind, place: str) -> list[Obj]:
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
        reference = {"apiGroup": role.group, "kind": role.name, "name": name}
        return [role.new(name, place), binding.new(name, place, roleRef=reference, subjects=subjects)]

    wide = bound(kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING, "") if is_cluster_wide else []
    return [kinds.SERVICE_ACCOUNT.new(name, namespace), *bound(kinds.ROLE, kinds.ROLE_BINDING, namespace), *wide]


def pod_spec(main: Obj, selector: dict[str, str], shared: Obj) -> Obj:
    """Build an operand's pod. `shared` has the settings that all of them take."""
    spec = {"nodeSelector": selector, "tolerations": shared.get("tolerations") or [_GPU_TOLERATION]}
    priority = {"priorityClassName": shared["priorityClassName"]} if shared.get("priorityClassName") else {}
    return {**spec, **priority, "containers": [main]}


def driver_daemon_set(
    name: str, namespace: str, driver: Obj, system: str, selector: dict[str, str], shared: Obj
) -> Obj:
    """Build a driver's DaemonSet. Kubernetes never replaces its pods: the operator or an administrator does."""
    version = str(driver.get("version", "latest")).replace(":", "-")
    spec = pod_spec(container(DRIVER, f"{version}-{system}"), selector, shared)
    settings = [{key: value for key, value in driver.items() if key != "upgradePolicy"}, shared.get("labels")]
    labels = {"app.kubernetes.io/component": "nvidia-driver"}
    return daemon_set(name, namespace, spec, strategy="OnDelete", labels=labels, settings=settings)


def objects_of(operand: Operand, policy: Obj, namespace: str, system: str) -> list[Obj]:
    """Return an operand's objects, with its DaemonSet last."""
    return [
        *rbac(operand.account, namespace, is_cluster_wide=operand.is_cluster_wide),
        *(kinds.CONFIG_MAP.new(name, namespace) for name in operand.config_maps),
        *([service(operand.daemons, namespace, operand.port)] if operand.port else []),
        _daemon_set(operand, policy, namespace, system),
    ]


def _daemon_set(operand: Operand, policy: Obj, namespace: str, system: str) -> Obj:
    settings, shared = (dig(policy, "spec", section, default={}) for section in (operand.section, "daemonsets"))
    selector = dict.fromkeys(filter(None, (DEPLOY + operand.switch, operand.also_needs)), "true")
    if operand.daemons == DRIVER:
        return driver_daemon_set(DRIVER, namespace, settings, system, selector, shared)
    spec = pod_spec(container(operand.daemons, settings.get("version", "latest")), selector, shared)
    if operand.sees_gpus:
        spec["runtimeClassName"] = runtime_class_name(policy)
        spec["containers"][0]["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    return daemon_set(operand.daemons, namespace, spec)
