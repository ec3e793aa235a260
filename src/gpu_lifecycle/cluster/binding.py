"""Connecting to the one cluster that a stack is bound to, and to no other."""

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Refused
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.target import Connection


def require_same_cluster(connection: Connection, found: str, bound: str) -> None:
    if found != bound:
        finding = Finding(
            "wrong-cluster",
            f"'{connection.name}' is not the cluster that this stack is bound to",
            cause=f"The UID of its kube-system is {found}, and the stack is bound to {bound}.",
            fix="Point the context at the stack's cluster. Another cluster needs a stack of its own.",
            objects=(kinds.NAMESPACE.named("kube-system"),),
        )
        raise Refused([finding])


def verified(cluster: Cluster, connection: Connection, bound: str) -> Cluster:
    require_same_cluster(connection, cluster.uid(), bound)
    return cluster
