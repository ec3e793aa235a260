"""This module finds the pods that use GPUs, which every GPU add-on must outlive."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from gpu_lifecycle.catalog.gpustack_neighbours import is_device_manager
from gpu_lifecycle.catalog.symptoms import Devices
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, annotations_of, dig, name_of, owner_ref, owners_of, refs, uid_of
from gpu_lifecycle.model.ownership import marking_stack
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers, has_ended

RESOURCE_CLAIM = Kind("resource.k8s.io", "ResourceClaim", "")
_BY_CLASS = "deviceclass.resource.kubernetes.io/"
# The operators' operands, and their validation and test pods, belong to these.
_OPERATORS_KINDS = (
    "ClusterPolicy.nvidia.com",
    "NVIDIADriver.nvidia.com",
    "GPUCluster.nvidia.com",
    "DeviceConfig.amd.com",
)
_NO_DEVICES = ("", "void", "none")


@dataclass
class GpuPods:
    """The pods of a cluster, as users of one vendor's devices. What only some pods need is read when one does."""

    reader: Reader
    devices: Devices

    def running(self) -> list[Obj]:
        placed = (pod for pod in self.reader.each(kinds.POD) if pod["spec"].get("nodeName") and not has_ended(pod))
        return [pod for pod in placed if not _is_operand(pod) and (self.is_granted(pod) or self._helps_itself(pod))]

    def is_granted(self, pod: Obj) -> bool:
        """Tell whether the pod has asked Kubernetes for a device, by a resource or by a claim."""
        asked = limited_resources(pod)
        classes = [name.removeprefix(_BY_CLASS) for name in asked if name.startswith(_BY_CLASS)]
        if any(map(self.devices.is_resource, asked)) or any(map(self.devices.is_dra_name, classes)):
            return True
        has_claim = pod["spec"].get("resourceClaims") or classes or dig(pod, "status", "extendedResourceClaimStatus")
        return bool(has_claim) and uid_of(pod) in self._claimants

    def _helps_itself(self, pod: Obj) -> bool:
        name = pod["spec"].get("runtimeClassName", "")
        has_runtime = name and any(fnmatchcase(self._handlers.get(name, name), glob) for glob in self._vendors_handlers)
        if not self.devices.is_reached_by(pod, bool(has_runtime)):
            return False
        daemons = [owner["uid"] for owner in owners_of(pod) if owner_ref(pod, owner).kind == kinds.DAEMON_SET]
        return pod["spec"]["nodeName"] not in self._other_nodes and self._users_daemons.issuperset(daemons)

    @cached_property
    def _claimants(self) -> set[str]:
        """Admin access is for monitoring, and takes no device from anyone."""
        return {
            consumer["uid"]
            for claim in self.reader.each(RESOURCE_CLAIM)
            for result in dig(claim, "status", "allocation", "devices", "results", default=[])
            if self.devices.is_dra_name(result["driver"]) and not result.get("adminAccess")
            for consumer in dig(claim, "status", "reservedFor", default=[])
        }

    @cached_property
    def _handlers(self) -> dict[str, str]:
        return {name_of(each): each["handler"] for each in self.reader.each(kinds.RUNTIME_CLASS)}

    @cached_property
    def _vendors_handlers(self) -> Sequence[str]:
        return self.devices.handlers(self.reader)

    @cached_property
    def _other_nodes(self) -> set[str]:
        """Those that are known to have no such device, neither by a label nor by a resource."""
        return {
            name_of(node)
            for node in self.reader.each(kinds.NODE)
            if not self.devices.on_node(node)
            and not any(map(self.devices.is_resource, dig(node, "status", "capacity", default={})))
        }

    @cached_property
    def _users_daemons(self) -> set[str]:
        """The agents of the add-ons reach GPUs too. So do those whose DaemonSet a teardown has just deleted."""
        listed = self.reader.each(kinds.DAEMON_SET)
        return {
            uid_of(each) for each in listed if not (_is_operand(each) or marking_stack(each) or is_device_manager(each))
        }


def limited_resources(pod: Obj) -> list[str]:
    """Return the resources that a pod has a limit for, as it must have for every device that it asks for."""
    limits = (dig(container, "resources", "limits", default={}) for container in containers(pod))
    return [name for each in limits for name, amount in each.items() if str(amount) != "0"]


def _is_operand(obj: Obj) -> bool:
    return any(owner_ref(obj, owner).kind.key in _OPERATORS_KINDS for owner in owners_of(obj))


def reaches_devices(pod: Obj, variable: str, domain: str, device_file: str, *, by_default: bool = False) -> bool:
    """Tell whether a pod gets devices from its runtime, through a variable or a CDI annotation, or mounts their files.

    With `by_default`, a container that does not set the variable counts: its image can, and CUDA's images all do.
    """

    def is_shown_any(container: Obj) -> bool:
        own = [each for each in container.get("env") or [] if each["name"] == variable]
        return ("valueFrom" in own[-1] or own[-1].get("value", "") not in _NO_DEVICES) if own else by_default

    mounted = (dig(volume, "hostPath", "path", default="") for volume in pod["spec"].get("volumes") or [])
    return (
        any(map(is_shown_any, containers(pod)))
        or any("cdi.k8s.io/" in key and f"{domain}/" in value for key, value in annotations_of(pod).items())
        or any(path.startswith(device_file) for path in mounted)
    )


def gpus_in_use(reader: Reader, addon: str, subject: str, devices: Devices, loss: str) -> list[Finding]:
    """Report the pods that use the devices. `loss` is what the removal takes away."""
    pods = refs(GpuPods(reader, devices).running())
    return Finding(
        "workloads-running",
        f"{subject} are in use by {count(len(pods), 'pod')}",
        cause=f"Removing the add-on removes {loss} from every node.",
        fix="Let the pods finish, or move them to another cluster.",
        objects=pods,
        addon=addon,
    ).if_any_objects()
