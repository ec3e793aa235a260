"""Simulated controllers write through these helpers, which do nothing if the object is already as wanted."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, holds, is_terminating, name_of, uid_of
from tests.fake.fields import merged


def is_ready(pod):
    return holds(pod, "Ready") and not is_terminating(pod)


def owner_reference(owner):
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner), "uid": uid_of(owner)}


def change(store, obj, changes, manager=""):
    is_due = merged(obj, changes) != obj and store.get(Ref.of(obj))
    return store.patch(Ref.of(obj), changes, manager) if is_due else obj


def report(store, obj, **status):
    change(store, obj, {"status": status})


def ensure(store, obj, owner=None):
    """Creates or updates the object, unless its owner, its namespace or its kind is going or gone."""
    ref = Ref.of(obj)
    if owner:
        if is_terminating(owner) or not store.get(Ref.of(owner)):
            return None
        obj["metadata"]["ownerReferences"] = [{**owner_reference(owner), "controller": True}]
    if live := store.get(ref):
        return change(store, live, {key: value for key, value in obj.items() if key != "apiVersion"})
    return store.create(obj) if has_room_for(store, ref) else None


def has_room_for(store, ref):
    holders = store.get(kinds.NAMESPACE.named(ref.namespace)), store.routes.crds.get(ref.kind)
    return ref.kind in store.routes.by_kind and not any(map(is_terminating, filter(None, holders)))


def conditions(store, obj, **wanted):
    """Each of `wanted` is (whether it holds, reason) and perhaps a message. The object's other conditions stay."""
    found = {each["type"]: each for each in dig(obj, "status", "conditions", default=[])}
    for name, (is_true, reason, *message) in wanted.items():
        old = found.get(name, {})
        since = old.get("lastTransitionTime") if old.get("status") == str(is_true) else store.clock.stamp()
        text = {"reason": reason, "message": "".join(message)}
        found[name] = {"type": name, "status": str(is_true), "lastTransitionTime": since, **text}
    return list(found.values())
