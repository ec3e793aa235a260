"""Connecting to the one cluster that a stack is bound to, and to no other."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.credentials import KUBECONFIG_VARIABLE, current_context
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError, ConfigError, Refused, Unreachable
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.target import REBOUND_TO, Connection

WRONG_CLUSTER = "wrong-cluster"
_WAYS_ON = (
    "If the stack's cluster was rebuilt or restored, run `gpu-lifecycle rebind`. If it is gone permanently, run "
    "`gpu-lifecycle forget`."
)


def require_same_cluster(connection: Connection, found: str, bound: str) -> None:
    if found != bound:
        finding = Finding(
            WRONG_CLUSTER,
            f"'{connection.name}' is not the cluster that this stack is bound to",
            cause=f"The UID of its kube-system namespace is {found}, and the stack is bound to {bound}.",
            fix=f"Point the context at the stack's cluster. Another cluster needs a stack of its own. {_WAYS_ON}",
            objects=(kinds.NAMESPACE.named("kube-system"),),
        )
        raise Refused([finding])


def require_finished_move(guard: Obj) -> None:
    """Refuse a destroy between `rebind` and the end of the next `up`. `guard` is what state holds of one."""
    if REBOUND_TO in guard:
        marker = guard["site"]["stack"]
        raise ConfigError(
            f"{marker} was rebound to the cluster {guard[REBOUND_TO]}, but its state still names the old one, so a "
            "destroy would delete objects from the old cluster. Finish the move with `up` first. Or drop the state "
            "with `gpu-lifecycle forget --cluster-uid`, and clear the new cluster with `gpu-lifecycle reset "
            f"--lost-stack {marker}`."
        )


@contextmanager
def _naming_the_ways_on() -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        raise Unreachable(f"{error} {_WAYS_ON}") from error


def identified(connection: Connection) -> tuple[Cluster, str]:
    """Connect, and return the cluster with its UID."""
    with _naming_the_ways_on():
        cluster = Cluster.connect(connection)
        return cluster, cluster.uid()


def verified(cluster: Cluster, connection: Connection, bound: str) -> Cluster:
    with _naming_the_ways_on():
        require_same_cluster(connection, cluster.uid(), bound)
    return cluster


def connect_bound(connection: Connection, bound: str) -> Cluster:
    """Connect to the cluster with that UID. Credentials in state can expire, and a file then takes their place."""
    try:
        return verified(Cluster.connect(connection), connection, bound)
    except (ClusterError, ConfigError) as error:
        if not connection.text and isinstance(error, ConfigError):  # Tools remove a deleted cluster's context.
            raise ConfigError(f"{error} {_WAYS_ON}") from error
        if not connection.text:
            raise
        if not os.environ.get(KUBECONFIG_VARIABLE):
            advice = (
                "If the kubeconfig stored in Pulumi's state is out of date, name a current file with "
                f"{KUBECONFIG_VARIABLE}."
            )
            raise (Unreachable if isinstance(error, Unreachable) else ClusterError)(f"{error} {advice}") from error
    return connect_bound(Connection(context=current_context("", preferred=connection.context)), bound)
