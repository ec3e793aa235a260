"""Deleting a namespace only if nothing of anybody's is in it, and giving a borrowed one its own labels back."""

import json

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import CleanupPolicy
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    annotations_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.ownership import BORROWED_LABELS, STACK_LABEL, owned_by
from gpu_lifecycle.model.progress import announce
from gpu_lifecycle.model.text import some
from gpu_lifecycle.teardown.delete import await_gone, delete
from gpu_lifecycle.teardown.inventory import dead_apiservices, is_owner_gone
from gpu_lifecycle.teardown.resources import disown
from gpu_lifecycle.teardown.safety import permit_empty

NAMESPACE_SECONDS = 300
# What a cluster puts into every namespace.
_DEFAULTS = {
    (kinds.SERVICE_ACCOUNT, "default"),
    *((kinds.CONFIG_MAP, name) for name in ("kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert")),
}


def remove_namespace(session: Session, name: str) -> None:
    cluster = session.cluster
    live = cluster.get(kinds.NAMESPACE.named(name))
    if live is None:
        return
    if not owned_by(live, session.stack):
        set_borrowed_labels(session, live, {})
        return
    cause, obstacles = ("", []) if is_terminating(live) else _reason_to_keep(cluster, name)
    if cause:
        summary, fix = f"{Ref.of(live)} is kept", "Delete it yourself once nothing in it is needed."
        session.judge([Finding("namespace-kept", summary, cause, fix, refs(obstacles), severity=Severity.WARNING)])
        disown(session, live, cause)
    else:
        delete(cluster, permit_empty(live, obstacles, "it contains nothing that belongs to anyone else"), live)
        await_gone(cluster, [live], NAMESPACE_SECONDS)


def _reason_to_keep(cluster: Cluster, name: str) -> tuple[str, list[Obj]]:
    if dead := dead_apiservices(cluster):
        return (
            "An APIService is unavailable, so the namespace's contents cannot be listed and it would be stuck in "
            "Terminating."
        ), dead
    try:
        contents = _contents_worth_keeping(cluster, name)
    except Unreadable as error:
        return f"Could not check what is in it: {error}", []
    return "It contains objects that are not being removed." if contents else "", contents


def _contents_worth_keeping(cluster: Cluster, namespace: str) -> list[Obj]:
    stored = [kind for kind, resource in cluster.stored_kinds().items() if resource.namespaced]
    if cluster.stale_groups:
        raise Unreadable(some(sorted(cluster.stale_groups)), "discovery has no answer from its APIService")
    batches = concurrently(lambda kind: list(cluster.each(kind, namespace, metadata_only=True)), stored)
    objects = [obj for batch in batches for obj in batch]
    inside = set(map(uid_of, objects))

    def matters(obj: Obj) -> bool:
        if Kind.of(obj) == kinds.CLAIM:
            return True
        if is_terminating(obj) or _is_incidental(obj):
            return False
        # What has an owner in here stands or falls with it. What has lost its owners is garbage already.
        outside = [owner for owner in owners_of(obj) if owner["uid"] not in inside]
        return not owners_of(obj) or not all(is_owner_gone(cluster, obj, owner) for owner in outside)

    return list(filter(matters, objects))


def _is_incidental(obj: Obj) -> bool:
    kind = Kind.of(obj)
    if kind == kinds.ENDPOINTS:
        return not labels_of(obj).keys().isdisjoint((STACK_LABEL, "endpoints.kubernetes.io/managed-by"))
    return (kind, name_of(obj)) in _DEFAULTS or any(
        rule.cleanup is CleanupPolicy.LOCAL and rule.covers(obj, Footprint(install=name, namespace=namespace_of(obj)))
        for name, entry in CATALOG.items()
        for rule in entry.teardown.runtime_objects
    )


def borrowed_labels(namespace: Obj) -> dict[str, dict[str, list[str | None]]]:
    """By stack and label: the value before, and ours. It is kept on the namespace, so that a kill cannot lose it."""
    try:
        records = json.loads(annotations_of(namespace).get(BORROWED_LABELS, "{}"))
    except ValueError:
        return {}
    return records if isinstance(records, dict) else {}


def set_borrowed_labels(session: Session, live: Obj, wanted: dict[str, str], *, undo: bool = True) -> list[str]:
    """Set labels on someone else's namespace, and `undo` those that are no longer wanted. Returns those that differ."""
    records, current = borrowed_labels(live), labels_of(live)
    # A label that someone has changed since is theirs again.
    earlier = records.pop(session.stack, {}).items()
    undone = {key: before for key, (before, ours) in earlier if undo and current.get(key) == ours}
    original = {**current, **undone}
    if record := {key: [original.get(key), value] for key, value in wanted.items() if original.get(key) != value}:
        records[session.stack] = record
    labels = {key: value for key, value in {**undone, **wanted}.items() if current.get(key) != value}
    if labels or records != borrowed_labels(live):
        annotations = {BORROWED_LABELS: json.dumps(records, sort_keys=True) if records else None}
        session.cluster.patch(live, {"metadata": {"labels": labels, "annotations": annotations}})
        if undo:
            announce("borrow" if wanted else "restore", live, f"labels {json.dumps(labels, sort_keys=True)}")
    return sorted(record)


def restore_borrowed_namespaces(session: Session) -> None:
    for namespace in session.cluster.each(kinds.NAMESPACE, metadata_only=True):
        if session.stack in borrowed_labels(namespace):
            set_borrowed_labels(session, namespace, {})
