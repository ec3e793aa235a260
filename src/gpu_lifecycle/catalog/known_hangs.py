"""This module lists the ways in which particular operators are known to hang, which no general evidence shows."""

from collections.abc import Iterator

from gpu_lifecycle.catalog import network_operator
from gpu_lifecycle.catalog.dra_driver import CLAIM_TEMPLATE, DOMAIN_KEY
from gpu_lifecycle.catalog.symptoms import Cleanup, Companions, WaitLabel
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, annotations_of, dig, labels_of, namespace_of, uid_of
from gpu_lifecycle.model.workloads import containers

_MORE_NAMESPACES = "ADDITIONAL_NAMESPACES"


def _redis_keys(cluster: Obj) -> str:
    name = (
        dig(cluster, "spec", "gcsFaultToleranceOptions", "externalStorageNamespace")
        or annotations_of(cluster).get("ray.io/external-storage-namespace")
        or uid_of(cluster)
    )
    return f"delete the storage namespace {name} in its Redis"


def _driver_namespaces(controller: Obj) -> Iterator[str]:
    yield namespace_of(controller)
    for variable in (each for container in containers(controller) for each in container.get("env") or []):
        if variable["name"] == _MORE_NAMESPACES:
            yield from map(str.strip, variable.get("value", "").split(","))


# By finalizer.
CLEANUPS = {
    "ray.io/gcs-ft-redis-cleanup-finalizer": Cleanup(
        needs="KubeRay releases it after a Job has cleaned up Redis, and only its newest releases give up on that Job.",
        by_hand=_redis_keys,
    )
}
COMPANIONS = {
    DOMAIN_KEY: Companions(
        label=DOMAIN_KEY,
        kinds=(kinds.DAEMON_SET, CLAIM_TEMPLATE),
        # The template for users' pods is beside the ComputeDomain, and the controller reaches it anywhere.
        is_local=lambda obj: Kind.of(obj) == kinds.DAEMON_SET or labels_of(obj).get(f"{DOMAIN_KEY}Target") == "Daemon",
        reach=_driver_namespaces,
        widen=f"add it to {_MORE_NAMESPACES} under `controller.containers.computeDomain.env` in the driver's values",
    )
}
# By add-on.
WAIT_LABELS = {
    network_operator.NAME: WaitLabel(
        key="network.nvidia.com/operator.mofed.wait",
        closed="true",
        opened="false",
        awaits="the NIC driver",
        sources=network_operator.POLICIES,
    )
}
