"""This module defines a program in a simulated pod, with the writes that controllers commonly make."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, finalizers_of, is_terminating, name_of, namespace_of
from gpu_lifecycle.sandbox.controlplane import kubeconfig_text
from gpu_lifecycle.sandbox.nodes import hardware_of
from gpu_lifecycle.sandbox.programs.daemons import is_owned_by
from gpu_lifecycle.sandbox.world import World, owner_reference

# On a vendor's resource or its operator's namespace: the status stays as misleading as it otherwise is for a moment.
STALE_ANNOTATION = "sandbox.gpu-lifecycle/stale-status"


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

    def account_kubeconfig(self) -> str:
        """Sign in as the pod's ServiceAccount, so that a real program stops working when its RBAC is deleted."""
        account = self.pod["spec"]["serviceAccountName"]
        request = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": 10**7},
        }
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{account}/token"
        token = self.world.cluster.transport.request("POST", path, request)["status"]["token"]
        return kubeconfig_text(self.world.cluster.endpoint, token)

    def ensure(self, obj: Obj, owner: Obj | None = None) -> Obj | None:
        """Create an object if it is missing, and correct what differs. Return the live one if there was one."""
        if owner:
            obj["metadata"]["ownerReferences"] = [owner_reference(owner)]
        live = self.world.get(Ref.of(obj))
        wanted = {key: value for key, value in obj.items() if key != "apiVersion"}
        if live is None or not (contains(live, wanted) or is_terminating(live)):
            resource = self.world.cluster.resource(Ref.of(obj).kind)
            if resource:
                versioned = {**obj, "apiVersion": resource.kind.api_version}
                self.world.expect(self.world.cluster.apply(versioned, force=True, manager=self.manager))
        return live

    def remove(self, ref: Ref, owner: Obj | None = None) -> bool:
        """Delete an object, with `owner` only if it is that one's, and tell whether it is still there."""
        live = self.world.get(ref)
        if not live or (owner and not is_owned_by(live, owner)):
            return False
        if not is_terminating(live):
            self.world.cluster.delete(live)
        return True

    def evict(self, pods: Iterable[Obj]) -> None:
        for pod in pods:
            if not is_terminating(pod):
                self.world.evict(pod)

    def update(self, obj: Obj, changes: Obj, subresource: str = "") -> Obj:
        """Change an object unless someone else has since it was read. Return it as it is now known."""
        if contains(obj, changes):
            return obj
        written = self.world.cluster.patch(obj, changes, subresource=subresource, unchanged=True, manager=self.manager)
        return self.world.expect(written) if written else obj

    def label(self, obj: Obj, labels: Mapping[str, str | None], annotations: Mapping[str, str | None] = {}) -> Obj:
        return self.update(obj, {"metadata": {"labels": dict(labels), "annotations": dict(annotations)}})

    def label_namespace(self, labels: Mapping[str, str]) -> None:
        if namespace := self.world.get(kinds.NAMESPACE.named(self.namespace)):
            self.label(namespace, labels)

    def report(
        self, obj: Obj, conditions: Mapping[str, tuple[bool, str]], messages: Mapping[str, str] = {}, /, **fields: Any
    ) -> Obj:
        """Write an object's status. `conditions` maps each type to whether it holds, and the reason."""
        listed = [
            {
                "type": name,
                "status": str(holds),
                "reason": why,
                **({"message": messages[name]} if name in messages else {}),
            }
            for name, (holds, why) in conditions.items()
        ]
        if not contains(obj, {"status": {**fields, "conditions": listed}}):
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            timed = [{"message": "", **condition, "lastTransitionTime": now} for condition in listed]
            return self.update(obj, {"status": {**fields, "conditions": timed}}, "status")
        return obj

    def keeps_stale_status(self, obj: Obj) -> bool:
        namespace = self.world.get(kinds.NAMESPACE.named(self.namespace)) or obj
        return STALE_ANNOTATION in annotations_of(obj) or STALE_ANNOTATION in annotations_of(namespace)

    def guard(self, obj: Obj, finalizer: str, *, in_use: bool) -> Obj:
        """Hold a finalizer on a living object, and release a dying one once it is out of use."""
        held = finalizers_of(obj)
        if not is_terminating(obj) and finalizer not in held:
            return self.update(obj, {"metadata": {"finalizers": [*held, finalizer]}})
        if is_terminating(obj) and finalizer in held and not in_use:
            return self.update(obj, {"metadata": {"finalizers": [name for name in held if name != finalizer]}})
        return obj

    def hold_lease(self, name: str, namespace: str = "") -> None:
        lease = kinds.LEASE.new(name, namespace or self.namespace, spec={"holderIdentity": name_of(self.pod)})
        live = self.world.get(Ref.of(lease))
        holder = live and self.world.get(kinds.POD.named(live["spec"].get("holderIdentity", ""), self.namespace))
        if not holder:
            self.ensure(lease)


class Leader(Program):
    """A leader is a controller that holds the Lease `lease`. All that it knows is in the cluster."""

    lease: ClassVar[str]

    def step(self) -> None:
        self.hold_lease(self.lease)
        self.reconcile()

    def reconcile(self) -> None:
        raise NotImplementedError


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
