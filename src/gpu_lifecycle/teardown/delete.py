"""The only code that deletes. Each request needs a permit for its object, and is pinned to that object's UID."""

import logging
from collections.abc import Collection, Sequence

from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.model.objects import Obj, Ref, dig, finalizers_of, uid_of
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.teardown.safety import Permit

_log = logging.getLogger(__name__)


def delete(
    cluster: Cluster, permit: Permit, obj: Obj, why: str = "", *, action: str = "delete", unchanged: bool = False
) -> bool:
    """Begin to delete one object, and with `why` tell the user. False if it was gone, or has moved on."""
    permit.require(obj)
    if deleted := cluster.delete(obj, unchanged=unchanged):
        _log.info("deleted %s (UID %s): %s", Ref.of(obj), uid_of(obj), permit.evidence)
        if why:
            announce(action, obj, why)
    return deleted


def reap(cluster: Cluster, permit: Permit) -> None:
    """Begin to delete all that the permit covers, and give its evidence as the reason."""
    concurrently(lambda obj: delete(cluster, permit, obj, permit.evidence, action="reap"), permit.objects)


def delete_webhooks(cluster: Cluster, permit: Permit, configuration: Obj, names: Collection[str]) -> bool:
    """Take the named webhooks out of a configuration as it was read. With no names, or none left, delete it whole."""
    staying = [hook for hook in configuration["webhooks"] if names and hook["name"] not in names]
    if not staying:
        return delete(cluster, permit, configuration, permit.evidence, unchanged=True)
    permit.require(configuration)
    if patched := bool(cluster.patch(configuration, {"webhooks": staying}, unchanged=True)):
        announce("unhook", configuration, permit.evidence)
    return patched


def remaining(cluster: Cluster, objects: Sequence[Obj]) -> list[Obj]:
    """The metadata of those of these very objects that still exist."""
    uids = set(map(uid_of, objects))
    return [obj for obj in cluster.lookup(map(Ref.of, objects)).values() if uid_of(obj) in uids]


def await_gone(cluster: Cluster, objects: Sequence[Obj], timeout: float) -> None:
    def holder(obj: Obj) -> str:
        conditions = () if finalizers_of(obj) else dig(cluster.get(Ref.of(obj)), "status", "conditions", default=[])
        complaints = "; ".join(c.get("message", c["type"]) for c in conditions if c["status"] == "True")
        return ", ".join(finalizers_of(obj)) or complaints or "Kubernetes"

    def left() -> str:
        return some(f"{Ref.of(obj)} is held by {holder(obj)}" for obj in remaining(cluster, objects))

    wait_until("deletions to finish", left, timeout, "Resolve what blocks them, then run again.")
