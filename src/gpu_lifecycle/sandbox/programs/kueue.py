"""This program stands in for Kueue where the real controller is not run."""

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, dig, holds, name_of
from gpu_lifecycle.sandbox.programs.serving import ServingProgram, authority_bundle


class Kueue(ServingProgram):
    """This serves Kueue's webhooks, injects their CA and holds the queues' finalizers. It admits no work."""

    manager = "kueue"

    def step(self) -> None:
        self.hold_lease(kueue.LEADER_LEASE)
        self.inject_own_authority()
        for volume in self.pod["spec"].get("volumes", []):
            if secret := self.world.get(kinds.SECRET.named(dig(volume, "secret", "secretName"), self.namespace)):
                self.update(secret, {"data": {"ca.crt": authority_bundle(self.world)}})
        self._guard_queues()

    def _guard_queues(self) -> None:
        queues, flavors = self.world.all(kueue.CLUSTER_QUEUE), self.world.all(kueue.FLAVOR)
        strategies = (dig(queue, "spec", "admissionChecksStrategy", "admissionChecks", default=[]) for queue in queues)
        used = {
            kueue.CLUSTER_QUEUE: set(map(kueue.holding_queue, self.world.all(kueue.WORKLOAD))),
            kueue.ADMISSION_CHECK: {check["name"] for checks in strategies for check in checks},
            kueue.FLAVOR: {name for queue in queues for name in _flavors_of(queue)},
            kueue.TOPOLOGY: {dig(flavor, "spec", "topologyName") for flavor in flavors},
        }
        for kind, names in used.items():
            for obj in self.world.all(kind):
                self.guard(obj, kueue.IN_USE, in_use=name_of(obj) in names)
        for queue in queues:
            is_active = _flavors_of(queue) <= set(map(name_of, flavors))
            self.report(queue, {"Active": (is_active, "Ready" if is_active else "FlavorNotFound")})
        active = {name_of(queue) for queue in queues if holds(queue, "Active")}
        for queue in self.world.all(kueue.LOCAL_QUEUE):
            is_active = dig(queue, "spec", "clusterQueue") in active
            self.report(queue, {"Active": (is_active, "Ready" if is_active else "ClusterQueueIsInactive")})


def _flavors_of(queue: Obj) -> set[str]:
    groups = dig(queue, "spec", "resourceGroups", default=[])
    return {flavor["name"] for group in groups for flavor in group["flavors"]}
