"""This program stands in for Kueue where the real controller is not run."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, dig, holds, name_of
from gpu_lifecycle.sandbox.programs.serving import ServingProgram, authority_bundle

GROUP = "kueue.x-k8s.io"
CLUSTER_QUEUE, LOCAL_QUEUE = Kind(GROUP, "ClusterQueue", ""), Kind(GROUP, "LocalQueue", "")
FLAVOR, TOPOLOGY = Kind(GROUP, "ResourceFlavor", ""), Kind(GROUP, "Topology", "")
ADMISSION_CHECK, WORKLOAD = Kind(GROUP, "AdmissionCheck", ""), Kind(GROUP, "Workload", "")


class Kueue(ServingProgram):
    """This serves Kueue's webhooks, injects their CA and holds the queues' finalizers. It admits no work."""

    manager = "kueue"

    def step(self) -> None:
        self.hold_lease(f"c1f6bfd2.{GROUP}")
        self.inject_own_authority()
        for volume in self.pod["spec"].get("volumes", []):
            if secret := self.world.get(kinds.SECRET.named(dig(volume, "secret", "secretName"), self.namespace)):
                self.update(secret, {"data": {"ca.crt": authority_bundle(self.world)}})
        self._guard_queues()

    def _guard_queues(self) -> None:
        queues, flavors = self.world.all(CLUSTER_QUEUE), self.world.all(FLAVOR)
        strategies = (dig(queue, "spec", "admissionChecksStrategy", "admissionChecks", default=[]) for queue in queues)
        unfinished = (workload for workload in self.world.all(WORKLOAD) if not holds(workload, "Finished"))
        used = {
            CLUSTER_QUEUE: {dig(workload, "status", "admission", "clusterQueue") for workload in unfinished},
            ADMISSION_CHECK: {check["name"] for checks in strategies for check in checks},
            FLAVOR: {name for queue in queues for name in _flavors_of(queue)},
            TOPOLOGY: {dig(flavor, "spec", "topologyName") for flavor in flavors},
        }
        for kind, names in used.items():
            for obj in self.world.all(kind):
                self.guard(obj, f"{GROUP}/resource-in-use", in_use=name_of(obj) in names)
        for queue in queues:
            is_active = _flavors_of(queue) <= set(map(name_of, flavors))
            self.report(queue, {"Active": (is_active, "Ready" if is_active else "FlavorNotFound")})
        active = {name_of(queue) for queue in queues if holds(queue, "Active")}
        for queue in self.world.all(LOCAL_QUEUE):
            is_active = dig(queue, "spec", "clusterQueue") in active
            self.report(queue, {"Active": (is_active, "Ready" if is_active else "ClusterQueueIsInactive")})


def _flavors_of(queue: Obj) -> set[str]:
    groups = dig(queue, "spec", "resourceGroups", default=[])
    return {flavor["name"] for group in groups for flavor in group["flavors"]}
