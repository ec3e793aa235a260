"""Sending a write so that it ends right after a conflict or a lost answer."""

from collections.abc import Callable
from http import HTTPStatus

from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model.objects import Obj, name_of, uid_of

_CONFLICT_ATTEMPTS = 4


def pins(obj: Obj, unchanged: bool) -> Obj:
    """The metadata that ties a write to this very object, and with `unchanged` to it as it was read."""
    return {key: obj["metadata"][key] for key in ("uid", "resourceVersion")[: 2 if unchanged else 1]}


def write(send: Callable[[], Obj]) -> Obj:
    """A conflict that is about neither the name nor a field's owner passes, as one over a quota's counter does."""
    for _ in range(_CONFLICT_ATTEMPTS - 1):
        try:
            return send()
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT or error.is_taken_name or error.is_field_conflict:
                raise
    return send()


def write_pinned(
    send: Callable[[], Obj],
    read: Callable[..., Obj | None],
    obj: Obj,
    pinned: Obj,
    is_done: Callable[[Obj | None], bool],
) -> Obj | None:
    """A conflict or a bare 404 says that the object has moved on only if a second look agrees.

    After a lost answer it may be this write that moved it. `is_done` tells from the object, or None if it is gone.
    """
    attempts = _CONFLICT_ATTEMPTS
    while True:
        try:
            return send()
        except ApiError as error:
            is_gone = error.proves_gone(name_of(obj))
            if not is_gone and error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            live = None if is_gone else read(metadata_only=not error.may_be_done)
            if live is None or not pinned.items() <= live["metadata"].items():
                same = live if live and uid_of(live) == uid_of(obj) else None
                return (same or obj) if error.may_be_done and is_done(same) else None
            if not (attempts := attempts - 1):
                raise
