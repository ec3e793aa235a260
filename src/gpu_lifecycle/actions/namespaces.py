"""Creating or borrowing a namespace, and deleting one only if nothing of anybody's is in it."""

import json
from collections.abc import Collection

from gpu_lifecycle.actions.objects import await_gone, release, settled
from gpu_lifecycle.actions.session import Session
from gpu_lifecycle.checks.namespaces import contents_worth_keeping
from gpu_lifecycle.checks.registrations import dead_apiservices
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, is_terminating, labels_of, name_of, refs
from gpu_lifecycle.model.ownership import BORROWED_LABELS, CONTENT_DIGEST, marked, owned_by, with_metadata
from gpu_lifecycle.model.packing import digest

_TIMEOUT_SECONDS = 300


def ensure_namespace(session: Session, namespace: Obj) -> list[str]:
    """Returns the labels that it has set on someone else's namespace."""
    live = settled(session, Ref.of(namespace), _TIMEOUT_SECONDS)
    if live is None or owned_by(live, session.stack):
        stamped = with_metadata(namespace, "annotations", _stamp(namespace))
        session.cluster.apply(marked(stamped, session.stack), force=True)
        return []
    return _set_borrowed_labels(session, live, labels_of(namespace))


def is_as_planned(session: Session, namespace: Obj, live: Obj, borrowed: Collection[str]) -> bool:
    """A killed run can have changed its labels without a word to Pulumi's state."""
    if owned_by(live, session.stack):
        return CONTENT_DIGEST not in annotations_of(live) or _stamp(namespace).items() <= annotations_of(live).items()
    wanted = labels_of(namespace)
    ours = {key: value for key, (_, value) in _records(live).get(session.stack, {}).items()}
    if not ours.keys() >= set(borrowed):
        return False
    # A value that someone else has set since is theirs.
    return ours.items() <= wanted.items() and wanted.keys() <= {*labels_of(live), *ours}


def _stamp(namespace: Obj) -> dict[str, str]:
    return {CONTENT_DIGEST: digest(namespace)[:16]}


def remove_namespace(session: Session, name: str) -> None:
    live = session.cluster.get(kinds.NAMESPACE.named(name))
    if live is None:
        return
    if not owned_by(live, session.stack):
        _set_borrowed_labels(session, live, {})
    elif not is_terminating(live) and (reason := _reason_to_keep(session, live)):
        session.judge([reason])
        release(session, live, reason.cause)
    else:
        session.cluster.delete(live)
        await_gone(session, [live], _TIMEOUT_SECONDS)


def forget_borrowed_labels(session: Session, name: str) -> None:
    """They stay as they are, for whoever runs the add-on from now on."""
    live = session.cluster.get(kinds.NAMESPACE.named(name), metadata_only=True)
    if live and has_borrowed_labels(session, live):
        others = {stack: record for stack, record in _records(live).items() if stack != session.stack}
        annotations = {BORROWED_LABELS: json.dumps(others, sort_keys=True) if others else None}
        session.cluster.patch(live, {"metadata": {"annotations": annotations}})


def has_borrowed_labels(session: Session, namespace: Obj) -> bool:
    return session.stack in _records(namespace)


def _records(namespace: Obj) -> dict[str, dict[str, list[str | None]]]:
    """By stack and label: the value before, and ours. Kept on the namespace, so that a kill cannot lose it."""
    try:
        records = json.loads(annotations_of(namespace).get(BORROWED_LABELS, "{}"))
    except ValueError:
        return {}
    return records if isinstance(records, dict) else {}


def _set_borrowed_labels(session: Session, live: Obj, wanted: dict[str, str]) -> list[str]:
    records, current = _records(live), labels_of(live)
    # A label that someone has changed since is theirs again.
    undone = {key: before for key, (before, ours) in records.pop(session.stack, {}).items() if current.get(key) == ours}
    original = {**current, **undone}
    if record := {key: [original.get(key), value] for key, value in wanted.items() if original.get(key) != value}:
        records[session.stack] = record
    labels = {key: value for key, value in {**undone, **wanted}.items() if current.get(key) != value}
    if labels or records != _records(live):
        annotations = {BORROWED_LABELS: json.dumps(records, sort_keys=True) if records else None}
        session.cluster.patch(live, {"metadata": {"labels": labels, "annotations": annotations}})
        session.log("borrow" if wanted else "restore", live, f"labels {json.dumps(labels, sort_keys=True)}")
    return sorted(record)


def _reason_to_keep(session: Session, namespace: Obj) -> Finding | None:
    objects: list[Obj] = []
    try:
        if objects := dead_apiservices(session.cluster):
            cause = "An unavailable APIService hides what is in it, and would hold it in Terminating."
        elif objects := contents_worth_keeping(session.cluster, name_of(namespace)):
            cause = "It holds objects that are not being removed."
        else:
            return None
    except ApiError as error:
        cause = f"Could not check what is in it: {error}"
    return Finding(
        "namespace-kept",
        f"{Ref.of(namespace)} stays",
        cause=cause,
        fix="Delete it yourself once nothing in it is needed.",
        objects=refs(objects),
        severity=Severity.WARNING,
    )
