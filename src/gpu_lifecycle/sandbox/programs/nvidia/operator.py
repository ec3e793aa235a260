"""This program stands in for NVIDIA's operator."""

import re
from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, dig, is_terminating, labels_of, name_of
from gpu_lifecycle.model.workloads import containers, image_tag
from gpu_lifecycle.sandbox.programs.base import Leader
from gpu_lifecycle.sandbox.programs.daemons import is_owned_by, service
from gpu_lifecycle.sandbox.programs.nvidia import gpu_cluster, operands, status
from gpu_lifecycle.sandbox.programs.nvidia.drivers import NVIDIA_DRIVER, Drivers
from gpu_lifecycle.sandbox.programs.nvidia.node_labels import POLICY_SWITCHES, has_gpu, label_node, system_of
from gpu_lifecycle.sandbox.programs.nvidia.upgrade import ENABLED, DriverUpgrade
from gpu_lifecycle.sandbox.world import owner_reference

CLUSTER_POLICY = Kind("nvidia.com", "ClusterPolicy")
_POD_SECURITY = {f"pod-security.kubernetes.io/{mode}": "privileged" for mode in ("enforce", "audit", "warn")}
_OWNED_KINDS = (*kinds.RBAC, kinds.RUNTIME_CLASS, kinds.SERVICE, kinds.CONFIG_MAP, kinds.DAEMON_SET)


class Operator(Leader):
    """The operator labels the GPU nodes, makes the operands and upgrades the driver. It cleans nothing up."""

    manager = "gpu-operator"
    lease = "53822513.nvidia.com"

    def reconcile(self) -> None:
        self.world.require(_OWNED_KINDS)
        policy = next((each for each in self.world.all(CLUSTER_POLICY) if not is_terminating(each)), None)
        clusters = self.world.all(gpu_cluster.GPU_CLUSTER)
        is_dra = not policy and not all(map(is_terminating, clusters))
        drivers = [each for each in self.world.all(NVIDIA_DRIVER) if not is_terminating(each)]
        uses_drivers = is_dra or bool(dig(policy, "spec", "driver", "useNvidiaDriverCRD"))
        self._reconcile_drivers(drivers, policy, are_used=uses_drivers)
        for cluster in clusters:
            gpu_cluster.reconcile(self, cluster, policy)
        if policy:
            self._reconcile_policy(policy)
        for node in self.world.all(kinds.NODE) if is_dra else ():
            label_node(self, node, gpu_cluster.SWITCHES, None)
        if uses_drivers and (is_dra or self._is_26_7_or_later):
            for driver in drivers:
                self._upgrade([driver], dig(driver, "spec", "upgradePolicy", default={"autoUpgrade": True}))
        elif policy:
            self._upgrade([policy, *drivers], dig(policy, "spec", "driver", "upgradePolicy", default={}))

    @property
    def _is_26_7_or_later(self) -> bool:
        return [int(part) for part in re.findall(r"\d+", image_tag(containers(self.pod)[0]))] >= [26, 7]

    def _reconcile_drivers(self, listed: Sequence[Obj], policy: Obj | None, *, are_used: bool) -> None:
        drivers = Drivers(self, listed, labels_owner=self._is_26_7_or_later)
        if are_used:
            drivers.step()
        elif policy:
            drivers.refuse("disabled", "Reconciled", "the ClusterPolicy does not leave the driver to NVIDIADrivers")
        else:
            drivers.refuse("notReady", "ReconcileFailed", "there is no ClusterPolicy")

    def _reconcile_policy(self, policy: Obj) -> None:
        if dig(policy, "spec", "psa", "enabled"):
            self.label_namespace(_POD_SECURITY)
        gpu_nodes = self._mark_nodes(policy)
        for wanted in operands.runtime_classes(policy):
            if not self._take_over(wanted, policy):
                message = f"RuntimeClass {name_of(wanted)} has another handler, and that field is immutable"
                status.report_not_ready(self, policy, "ReconcileFailed", message)
                return
        self.ensure(service("gpu-operator", self.namespace, 8080), policy)
        system = next(map(system_of, gpu_nodes), "")
        waiting = [each.daemons for each in operands.OPERANDS if not self._deploy(each, policy, system)]
        if waiting:
            status.report_not_ready(self, policy, "OperandNotReady", f"not ready: {', '.join(waiting)}")
        else:
            status.report_ready(self, policy, "Reconciled" if gpu_nodes else "NoGPUNodes")

    def _mark_nodes(self, policy: Obj) -> list[Obj]:
        """Label and annotate the nodes, and return those with a GPU."""
        switches = (*POLICY_SWITCHES, "client") if self._is_26_7_or_later else POLICY_SWITCHES
        nodes = [label_node(self, node, switches, policy) for node in self.world.all(kinds.NODE)]
        enabled = "true" if dig(policy, "spec", "driver", "upgradePolicy", "autoUpgrade") else None
        return [self.label(node, {}, {ENABLED: enabled}) for node in nodes if has_gpu(node)]

    def _take_over(self, wanted: Obj, policy: Obj) -> bool:
        """Make a RuntimeClass, or overwrite whoever's has its name. Tell whether that was possible."""
        live = self.world.get(Ref.of(wanted))
        if live is None:
            self.ensure(wanted, policy)
        elif live["handler"] == wanted["handler"]:
            metadata = {
                "labels": {**dict.fromkeys(labels_of(live)), **labels_of(wanted)},
                "annotations": dict.fromkeys(annotations_of(live)),
                "ownerReferences": [owner_reference(policy)],
            }
            self.update(live, {"metadata": metadata, "scheduling": None, "overhead": None})
        return live is None or bool(live["handler"] == wanted["handler"])

    def _deploy(self, operand: operands.Operand, policy: Obj, system: str) -> bool:
        """Make or remove an operand, and tell whether it seems ready."""
        objects = operands.objects_of(operand, policy, self.namespace, system)
        if not operands.is_enabled(operand, policy):
            for obj in objects:
                self.remove(Ref.of(obj), policy)
            return True
        if operand.daemons == operands.DRIVER and not system:
            return True  # The image depends on the nodes' system.
        *_, daemons = [self.ensure(obj, policy) for obj in objects]
        return status.seems_ready(self, daemons)

    def _upgrade(self, owners: Sequence[Obj], upgrade_policy: Obj) -> None:
        daemon_sets = [
            daemons
            for daemons in self.world.all(kinds.DAEMON_SET, self.namespace)
            if labels_of(daemons).get("app.kubernetes.io/component") == "nvidia-driver"
            and any(is_owned_by(daemons, owner) for owner in owners)
        ]
        DriverUpgrade(self, daemon_sets, upgrade_policy).step()
