"""This module defines a program in a simulated pod, with the writes that controllers commonly make."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, Ref, finalizers_of, is_terminating, name_of, namespace_of
from gpu_lifecycle.sandbox.nodes import hardware_of
from gpu_lifecycle.sandbox.world import World, owner_reference


class Program:
    """A program plays one pod for as long as that runs. This base class is ready and does nothing."""

    manager: ClassVar[str] = "stand-in"

    def __init__(self, world: World, pod: Obj) -> None:
        self.world, self.pod = world, pod
        self.namespace, self.node_name = namespace_of(pod), pod["spec"]["nodeName"]

    def is_ready(self) -> bool:
        return True

    def is_crashing(self) -> bool:
        return False

    def step(self) -> None:
        """Reconcile once. This is called after every change in the cluster, and a few times a second besides."""

    def loopback_port(self, target: int | str) -> int | None:
        return None

    def stop(self) -> None:
        pass

    @property
    def node(self) -> Obj:
        return self.world.get(kinds.NODE.named(self.node_name)) or kinds.NODE.new(self.node_name)

    def mounted_file(self, name: str) -> str:
        """Read a file from the ConfigMaps that the pod mounts, or return ""."""
        for volume in self.pod["spec"].get("volumes", []):
            if "configMap" in volume:
                source = self.world.get(kinds.CONFIG_MAP.named(volume["configMap"]["name"], self.namespace)) or {}
                if name in source.get("data", {}):
                    return str(source["data"][name])
        return ""

    def ensure(self, obj: Obj, owner: Obj | None = None) -> Obj | None:
        """Create an object if it is missing, and correct what differs. Return the live one if there was one."""
        if owner:
            obj["metadata"]["ownerReferences"] = [owner_reference(owner)]
        live = self.world.get(Ref.of(obj))
        wanted = {key: value for key, value in obj.items() if key != "apiVersion"}
        if live is None or not (contains(live, wanted) or is_terminating(live)):
            resource = self.world.cluster.resource(Ref.of(obj).kind)
            if resource:
                self.world.cluster.apply(
                    {**obj, "apiVersion": resource.kind.api_version}, force=True, manager=self.manager
                )
        return live

    def remove(self, ref: Ref) -> bool:
        """Delete an object, and tell whether it is still there."""
        live = self.world.get(ref)
        if live and not is_terminating(live):
            self.world.cluster.delete(live)
        return live is not None

    def update(self, obj: Obj, changes: Obj, subresource: str = "") -> None:
        if not contains(obj, changes):
            self.world.cluster.patch(obj, changes, subresource=subresource, unchanged=True, manager=self.manager)

    def label(self, obj: Obj, labels: Mapping[str, str | None], annotations: Mapping[str, str | None] = {}) -> None:
        self.update(obj, {"metadata": {"labels": dict(labels), "annotations": dict(annotations)}})

    def report(self, obj: Obj, conditions: Mapping[str, tuple[bool, str]], **fields: Any) -> None:
        """Write an object's status. `conditions` maps each type to whether it holds, and the reason."""
        listed = [{"type": name, "status": str(holds), "reason": why} for name, (holds, why) in conditions.items()]
        if not contains(obj, {"status": {**fields, "conditions": listed}}):
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            timed = [{**condition, "message": "", "lastTransitionTime": now} for condition in listed]
            self.update(obj, {"status": {**fields, "conditions": timed}}, "status")

    def guard(self, obj: Obj, finalizer: str, *, in_use: bool) -> None:
        """Hold a finalizer on a living object, and release a dying one once it is out of use."""
        held = finalizers_of(obj)
        if not is_terminating(obj) and finalizer not in held:
            self.update(obj, {"metadata": {"finalizers": [*held, finalizer]}})
        elif is_terminating(obj) and finalizer in held and not in_use:
            self.update(obj, {"metadata": {"finalizers": [name for name in held if name != finalizer]}})

    def hold_lease(self, name: str, namespace: str = "") -> None:
        lease = kinds.LEASE.new(name, namespace or self.namespace, spec={"holderIdentity": name_of(self.pod)})
        live = self.world.get(Ref.of(lease))
        holder = live and self.world.get(kinds.POD.named(live["spec"].get("holderIdentity", ""), self.namespace))
        if not holder:
            self.ensure(lease)


class DevicePlugin(Program):
    """A device plugin advertises its node's GPUs as the extended resource `resource` while it runs."""

    resource: str

    def step(self) -> None:
        self._advertise(hardware_of(self.node).gpus)

    def stop(self) -> None:
        self._advertise(0)  # A kubelet keeps the name.

    def _advertise(self, amount: int) -> None:
        amounts = {self.resource: str(amount)}
        node = self.world.get(kinds.NODE.named(self.node_name))
        changes = {"status": {"capacity": amounts, "allocatable": amounts}}
        if node and not contains(node, changes):
            self.world.cluster.patch(node, changes, subresource="status", manager="kubelet")


def contains(live: Any, wanted: Any) -> bool:
    """Tell whether writing `wanted` would change nothing. None stands for an absent field."""
    if isinstance(wanted, dict):
        return all(contains((live or {}).get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(live or []) == len(wanted) and all(map(contains, live or [], wanted))
    return bool(live == wanted)


def daemon_set(name: str, namespace: str, image: str, node_selector: Mapping[str, str]) -> Obj:
    labels = {"app": name}
    spec = {
        "nodeSelector": dict(node_selector),
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "main", "image": image}],
    }
    template = {"metadata": {"labels": labels}, "spec": spec}
    return kinds.DAEMON_SET.new(name, namespace, spec={"selector": {"matchLabels": labels}, "template": template})
