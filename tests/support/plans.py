"""Plans made without a cluster."""

from pathlib import Path

from gpu_lifecycle.charts.helm import Capabilities
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.program.planning import plan_stack

_CLUSTER_SCOPED = (
    *kinds.REGISTRATIONS,
    kinds.CRD,
    kinds.NAMESPACE,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.CSI_DRIVER,
    kinds.RUNTIME_CLASS,
    Kind("storage.k8s.io", "StorageClass"),
    Kind("resource.k8s.io", "DeviceClass"),
)


def plan_of(addons, root=Path(), live=(), **more):
    settings = StackSettings.model_validate({"cluster": {"context": "none"}, "addons": addons, **more})
    return plan_stack(settings, root, Capabilities("v1.34.3", []), dict.fromkeys(_CLUSTER_SCOPED, False), dict(live))


def install_named(plan, name):
    return next(install for install in plan.installs if install.name == name)
