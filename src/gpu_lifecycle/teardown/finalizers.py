"""The only code that strips a finalizer. Each request needs a permit, and holds only for the object as it was read."""

import logging
from collections.abc import Collection

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, is_terminating, uid_of
from gpu_lifecycle.model.progress import announce
from gpu_lifecycle.teardown.safety import Permit

_log = logging.getLogger(__name__)


def strip(cluster: Cluster, permit: Permit, obj: Obj, finalizers: Collection[str]) -> bool:
    """Remove these finalizers from an object that is being deleted, or from a pod. False if it has moved on.

    A user's pod keeps running when its add-on goes, and with the finalizer on it could never be deleted later.
    """
    permit.require(obj)
    if not is_terminating(obj) and Kind.of(obj) != kinds.POD:
        return False
    names = ", ".join(sorted(name for name in finalizers_of(obj) if name in finalizers))
    others = [name for name in finalizers_of(obj) if name not in finalizers]
    if stripped := bool(cluster.patch(obj, {"metadata": {"finalizers": others}}, unchanged=True)):
        _log.info("stripped %s from %s (UID %s): %s", names, Ref.of(obj), uid_of(obj), permit.evidence)
        announce("strip", obj, f"{names}, as {permit.evidence}")
    return stripped
