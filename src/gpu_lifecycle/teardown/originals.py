"""Giving back what a controller took over or overwrote, such as the RuntimeClass `nvidia` that k3s brings.

Such an object gains the controller's resource as its owner, so Kubernetes would delete it with that resource.
"""

from collections.abc import Collection, Iterator, Sequence

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import label_writers
from gpu_lifecycle.model.objects import Obj, Ref, is_owned_by, is_terminating, labels_of, name_of, owners_of, refs
from gpu_lifecycle.model.ownership import marking_stack
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.teardown.inventory import is_owner_gone

# By key, objects as they were before the controller wrote to them. A namespace has only the labels in question.
Originals = dict[str, Obj]
_SET_BY_USERS = ("name", "labels", "annotations", "ownerReferences")
_MANAGER = "gpu-lifecycle-teardown"


def note_originals(reader: Reader, entry: Entry, namespace: str, noted: Originals) -> Originals:
    """Add all that the controller has not written to yet. For the rest, the earlier note holds."""
    overwrites, found = entry.teardown.overwrites, dict(noted)
    for kind in overwrites.objects:
        for obj in reader.each(kind):
            if not marking_stack(obj) and not _is_overwritten(entry, obj):
                found[Ref.of(obj).key] = _content(obj)
    ref = kinds.NAMESPACE.named(namespace)
    if overwrites.namespace_labels and (home := reader.get(ref, metadata_only=True)):
        before, theirs = labels_of(found.pop(ref.key)) if ref.key in found else {}, _written_labels(entry, home)
        values = {key: (before if key in theirs else labels_of(home)).get(key) for key in overwrites.namespace_labels}
        if labels := {key: value for key, value in values.items() if value is not None}:
            found[ref.key] = kinds.NAMESPACE.new(namespace, metadata={"labels": labels})
    return found


def taken_over(reader: Reader, entry: Entry, owners: Sequence[Obj]) -> list[Obj]:
    """The objects that would go with these resources, and that are older than they are, so were not made for them."""

    def predates(obj: Obj, owner: Obj) -> bool:
        return is_owned_by(obj, owner) and obj["metadata"]["creationTimestamp"] < owner["metadata"]["creationTimestamp"]

    listed = (
        obj for kind in entry.teardown.overwrites.objects for obj in reader.each(kind, metadata_only=True) if owners
    )
    return [obj for obj in listed if any(predates(obj, owner) for owner in owners)]


def detach(cluster: Cluster, entry: Entry, owners: Sequence[Obj], timeout: float) -> None:
    kept: dict[Ref, Obj] = {}

    def attached() -> str:
        for obj in (taken := taken_over(cluster, entry, owners)):
            others = [each for each in owners_of(obj) if each["uid"] not in {o["metadata"]["uid"] for o in owners}]
            if cluster.patch(obj, {"metadata": {"ownerReferences": others or None}}, unchanged=True, manager=_MANAGER):
                kept[Ref.of(obj)] = obj
        return some(refs(taken))

    wait_until(
        "objects that the controller took over to be released", attached, timeout, f"Stop {entry.name}, then run again."
    )
    for obj in kept.values():
        announce("keep", obj, f"it existed before {entry.name} took it over")


def put_back(cluster: Cluster, entry: Entry, originals: Originals, namespaces: Collection[str], timeout: float) -> None:
    """Call it once the controller has ended, or it would overwrite them again."""

    def left() -> str:
        objects = (each for each in originals.values() if Ref.of(each).kind != kinds.NAMESPACE)
        return some(
            [
                *(Ref.of(original) for original in objects if not _restore(cluster, entry, original)),
                *_restore_labels(
                    cluster, entry, originals, namespaces if entry.teardown.overwrites.namespace_labels else ()
                ),
            ]
        )

    wait_until(f"the objects that {entry.name} overwrote to be restored", left, timeout)


def _restore(cluster: Cluster, entry: Entry, original: Obj) -> bool:
    live, why = cluster.get(Ref.of(original)), f"as it was before {entry.name} took it over"
    if live is None:
        try:
            if name_of(original) in entry.teardown.overwrites.deleted:
                announce("restore", cluster.create(original, manager=_MANAGER), why)
        except ApiError as error:
            if not error.is_taken_name:
                raise
            return False
        return True
    if not _is_overwritten(entry, live):
        return True
    if is_terminating(live):
        return False
    is_still_used = entry.owns(live) and not all(is_owner_gone(cluster, live, owner) for owner in owners_of(live))
    frozen = kinds.IMMUTABLE_FIELDS.get(Ref.of(live).kind, ())
    is_another = any(live.get(field) != original.get(field) for field in frozen)
    if is_still_used or is_another or _content(live) == original:
        return True
    if restored := bool(cluster.patch(live, _difference(_content(live), original), unchanged=True, manager=_MANAGER)):
        announce("restore", live, why)
    return restored


def _restore_labels(cluster: Cluster, entry: Entry, originals: Originals, names: Collection[str]) -> Iterator[Ref]:
    """Yield the namespaces that moved on meanwhile. A label with no note goes, which leaves the cluster's default."""
    for ref in map(kinds.NAMESPACE.named, sorted(names)):
        live, before = cluster.get(ref, metadata_only=True), labels_of(originals.get(ref.key, ref.kind.new(ref.name)))
        written = _written_labels(entry, live) if live else ()
        if live and (labels := {key: before.get(key) for key in written if before.get(key) != labels_of(live)[key]}):
            if cluster.patch(live, {"metadata": {"labels": labels}}, unchanged=True, manager=_MANAGER):
                announce("restore", live, f"labels {some(labels)}, which {entry.name} had set")
            else:
                yield ref


def _written_labels(entry: Entry, namespace: Obj) -> list[str]:
    present = (key for key in entry.teardown.overwrites.namespace_labels if key in labels_of(namespace))
    return [key for key in present if label_writers(namespace, key) == {entry.teardown.overwrites.manager}]


def _is_overwritten(entry: Entry, obj: Obj) -> bool:
    managers = {each.get("manager") for each in obj["metadata"].get("managedFields") or []}
    return entry.owns(obj) or entry.teardown.overwrites.manager in managers


def _content(obj: Obj) -> Obj:
    return {**obj, "metadata": {key: obj["metadata"][key] for key in _SET_BY_USERS if obj["metadata"].get(key)}}


def _difference(live: Obj, wanted: Obj) -> Obj:
    """The merge patch that turns one into the other."""
    changed = (key for key in live.keys() | wanted.keys() if live.get(key) != wanted.get(key))
    return {
        key: _difference(live[key], wanted[key])
        if isinstance(live.get(key), dict) and isinstance(wanted.get(key), dict)
        else wanted.get(key)
        for key in changed
    }
