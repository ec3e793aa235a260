"""This module finds the pods that use GPUs, which every GPU add-on must outlive."""

from collections.abc import Callable, Iterable
from functools import cache

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, dig, owners_of, refs, uid_of
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers, has_ended

RESOURCE_CLAIM = Kind("resource.k8s.io", "ResourceClaim", "")
# The operators' own validation and test pods belong to these.
_OPERATORS_KINDS = ("ClusterPolicy", "DeviceConfig")


def _claimed_devices(reader: Reader) -> dict[str, list[str]]:
    """Return the DRA devices by pod UID. The driver gpu.amd.com counts as the resource amd.com/gpu."""
    devices: dict[str, list[str]] = {}
    for claim in reader.each(RESOURCE_CLAIM):
        results = dig(claim, "status", "allocation", "devices", "results", default=[])
        names = ["/".join(reversed(result["driver"].split(".", 1))) for result in results]
        for consumer in dig(claim, "status", "reservedFor", default=[]):
            devices.setdefault(consumer["uid"], []).extend(names)
    return devices


def _pods_using(reader: Reader, is_device: Callable[[str], bool]) -> list[Obj]:
    claimed = cache(lambda: _claimed_devices(reader))

    def uses_device(pod: Obj) -> bool:
        resources = [name for c in containers(pod) for name in dig(c, "resources", "limits", default={})]
        resources += claimed().get(uid_of(pod), []) if pod["spec"].get("resourceClaims") else []
        is_operators = any(owner["kind"] in _OPERATORS_KINDS for owner in owners_of(pod))
        is_placed = bool(pod["spec"].get("nodeName")) and not has_ended(pod)
        return is_placed and not is_operators and any(map(is_device, resources))

    return list(filter(uses_device, reader.each(kinds.POD)))


def gpu_work(reader: Reader, has_gpu: Callable[[Obj], bool], prefix: str) -> tuple[list[Obj], list[Obj]]:
    """Return a vendor's nodes, and the pods that use its resources."""
    nodes = list(filter(has_gpu, reader.each(kinds.NODE, metadata_only=True)))
    return nodes, _pods_using(reader, lambda name: name.startswith(prefix))


def offers_none(nodes: Iterable[Obj], prefix: str) -> bool:
    amounts = (item for node in nodes for item in dig(node, "status", "allocatable", default={}).items())
    return not any(name.startswith(prefix) and amount != "0" for name, amount in amounts)


def gpus_in_use(reader: Reader, addon: str, devices: str, is_device: Callable[[str], bool], loss: str) -> list[Finding]:
    """Report the pods that use a resource that `is_device` accepts. `loss` is what the removal takes away."""
    pods = refs(_pods_using(reader, is_device))
    return Finding(
        "workloads-running",
        f"{devices} are in use by {count(len(pods), 'pod')}",
        cause=f"The removal takes {loss} off every node.",
        fix="Let the pods finish, or move them to another cluster.",
        objects=pods,
        addon=addon,
    ).if_any_objects()
