"""Creating a namespace, or borrowing one that exists."""

import threading
from collections.abc import Collection

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.apply import settled
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, labels_of, name_of
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, marked, owned_by, with_metadata
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.teardown.namespaces import NAMESPACE_SECONDS, borrowed_labels, set_borrowed_labels

# Two components of one run can want the same namespace. One must create it, and the other borrow it.
_locks: dict[tuple[str, str], threading.Lock] = {}


def ensure_namespace(session: Session, namespace: Obj) -> list[str]:
    """Returns the labels that it has set on someone else's namespace."""
    with _locks.setdefault((session.target.cluster_uid, name_of(namespace)), threading.Lock()):
        live = settled(session, Ref.of(namespace), NAMESPACE_SECONDS)
        if live is None or owned_by(live, session.stack):
            stamped = with_metadata(namespace, "annotations", _stamp(namespace))
            session.cluster.apply(marked(stamped, session.stack), force=True)
            return []
        return set_borrowed_labels(session, live, labels_of(namespace))


def is_as_planned(session: Session, namespace: Obj, live: Obj, borrowed: Collection[str]) -> bool:
    """A killed run can have changed its labels without that being recorded in Pulumi's state."""
    if owned_by(live, session.stack):
        return is_current(namespace, live)
    wanted = labels_of(namespace)
    ours = {key: value for key, (_, value) in borrowed_labels(live).get(session.stack, {}).items()}
    if not ours.keys() >= set(borrowed):
        return False
    # A value that someone else has set since is theirs.
    return ours.items() <= wanted.items() and wanted.keys() <= {*labels_of(live), *ours}


def is_current(namespace: Obj, live: Obj) -> bool:
    """Tell whether the stack last applied the namespace as it is planned now. Earlier releases left no digest."""
    return CONTENT_DIGEST not in annotations_of(live) or _stamp(namespace).items() <= annotations_of(live).items()


def _stamp(namespace: Obj) -> dict[str, str]:
    return {CONTENT_DIGEST: digest(namespace)[:16]}
