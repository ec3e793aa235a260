"""This module reads a stack as its last run left it in Pulumi's backend."""

from dataclasses import dataclass
from functools import cached_property

from gpu_lifecycle.cluster.binding import verified
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.secret_values import revealed, with_secret_values
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.ordering.graph import DYNAMIC, PREFLIGHT, Graph


@dataclass(frozen=True)
class StoredStack:
    """A stored stack wraps the deployment that `pulumi stack export` prints."""

    deployment: Obj

    @property
    def resources(self) -> list[Obj]:
        return self.deployment.get("resources") or []

    @cached_property
    def graph(self) -> Graph:
        return Graph.of_state(self.resources)

    def outputs(self, resource_type: str) -> Obj:
        found: Obj = next((r.get("outputs") or {} for r in self.resources if r["type"] == resource_type), {})
        outputs: Obj = revealed(with_secret_values(found))
        return outputs

    def guard(self, name: str) -> Obj:
        return self.outputs(DYNAMIC + name)

    @cached_property
    def target(self) -> ClusterTarget | None:
        preflight = self.guard(PREFLIGHT)
        return ClusterTarget.model_validate(preflight["site"]) if preflight else None


def connect(target: ClusterTarget) -> Cluster:
    """Connect to the stack's cluster and check its UID. A relative kubeconfig needs the project as working folder."""
    return verified(Cluster.connect(target.connection), target.connection, target.cluster_uid)
