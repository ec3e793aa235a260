"""Waiting for the pods of deleted workloads, and doing the garbage collector's job where that has stalled.

Before Kubernetes 1.32, one dead conversion webhook can stall the collector for the whole cluster.
"""

import time
from collections.abc import Callable, Sequence

from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, is_terminating, namespace_of, owner_ref, owners_of, refs, uid_of
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.teardown.delete import delete
from gpu_lifecycle.teardown.inventory import is_owner_gone
from gpu_lifecycle.teardown.safety import permit_orphans

_COLLECTOR_SECONDS = 5
_OWNER_KINDS = (*kinds.LONG_RUNNING, kinds.REPLICA_SET)


def await_collected(cluster: Cluster, goal: str, pods: Callable[[], Sequence[Obj]], timeout: float) -> None:
    """Wait until `pods` returns none. Those that stay although their workload is proven gone are deleted."""
    looked = time.monotonic()

    def left() -> str:
        nonlocal looked
        found = pods()
        if time.monotonic() - looked >= _COLLECTOR_SECONDS:
            waiting = [pod for pod in found if not is_terminating(pod)]
            for namespace in sorted(set(map(namespace_of, waiting))):
                _collect(cluster, namespace, [pod for pod in waiting if namespace_of(pod) == namespace])
            looked = time.monotonic()
        return some(refs(found))

    wait_until(goal, left, timeout, "Look at their events, then run again.")


def _collect(cluster: Cluster, namespace: str, pods: Sequence[Obj]) -> None:
    """Delete what the gone workloads of these pods left. ReplicaSets go first, or they would replace their pods."""
    sets = list(cluster.each(kinds.REPLICA_SET, namespace, metadata_only=True))
    parents = {owner["uid"] for pod in pods for owner in owners_of(pod)}
    if gone := _gone_owners(cluster, [obj for obj in sets if uid_of(obj) in parents]):
        _delete_orphans(cluster, sets, gone)
    if gone := _gone_owners(cluster, pods):
        revisions = cluster.each(kinds.CONTROLLER_REVISION, namespace, metadata_only=True)
        _delete_orphans(cluster, [*pods, *revisions], gone)


def _gone_owners(cluster: Cluster, objects: Sequence[Obj]) -> set[str]:
    owners = {owner["uid"]: (obj, owner) for obj in objects for owner in owners_of(obj)}
    return {
        uid
        for uid, (obj, owner) in owners.items()
        if owner_ref(obj, owner).kind in _OWNER_KINDS and is_owner_gone(cluster, obj, owner)
    }


def _delete_orphans(cluster: Cluster, objects: Sequence[Obj], gone: set[str]) -> None:
    permit = permit_orphans(objects, gone)
    # Only as it was read: since then it may have been adopted, or freed by `--cascade=orphan`.
    concurrently(
        lambda obj: delete(cluster, permit, obj, permit.evidence, action="reap", unchanged=True), permit.objects
    )
