"""This module reads a stack as its last run left it in Pulumi's backend."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gpu_lifecycle.cluster.binding import connect_bound
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.secret_values import SecretValue, revealed, with_secret_values
from gpu_lifecycle.model.settings import MASKED
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.ordering.graph import PREFLIGHT, Graph, Node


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

    @cached_property
    def platforms(self) -> list["StoredPlatform"]:
        """List the platforms that are bound to a cluster."""
        outputs = {each["urn"]: each.get("outputs") or {} for each in self.resources}
        members: dict[str, dict[Node, Obj]] = defaultdict(dict)
        for node in (node for node in self.graph.nodes.values() if node.is_ours):
            members[self.graph.platform_of(node)][node] = outputs[node.urn]
        found = (StoredPlatform(urn, nodes) for urn, nodes in members.items())
        return [platform for platform in found if platform.guard(PREFLIGHT)]

    @property
    def cluster_names(self) -> str:
        return ", ".join(sorted({platform.target.connection.name for platform in self.platforms}))


@dataclass(frozen=True, eq=False)
class StoredPlatform:
    """This is one `GpuPlatform` or standalone component in state."""

    urn: str
    nodes: Mapping[Node, Obj] = field(repr=False)  # Each with its outputs.

    def guard(self, name: str) -> Obj:
        found: Obj = next((own for node, own in self.nodes.items() if node.guard == name), {})
        outputs: Obj = revealed(with_secret_values(found))
        return outputs

    @property
    def versions(self) -> dict[str, str]:
        shown = with_secret_values(
            next(own for node, own in self.nodes.items() if node.urn == self.urn).get("addons", {})
        )
        return dict.fromkeys(revealed(shown), MASKED) if isinstance(shown, SecretValue) else shown

    @cached_property
    def target(self) -> ClusterTarget:
        return ClusterTarget.model_validate(self.guard(PREFLIGHT)["site"])

    def connect(self) -> Cluster:
        """Connect to its cluster and check the UID. A relative kubeconfig needs the project as working folder."""
        return connect_bound(self.target.connection, self.target.cluster_uid)
