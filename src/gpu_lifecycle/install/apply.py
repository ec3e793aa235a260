"""Applying one object of the stack, never one of anybody else's."""

from collections.abc import Iterable, Sequence
from http import HTTPStatus

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.install.preflight import foreign_owner
from gpu_lifecycle.install.registrations import await_answer
from gpu_lifecycle.model import kinds, ownership
from gpu_lifecycle.model.errors import ClusterError, Refused
from gpu_lifecycle.model.findings import Finding, Waiver, apply_waivers, change_id
from gpu_lifecycle.model.managed import path_text, unowned_fields, value_at
from gpu_lifecycle.model.objects import Obj, Ref, is_terminating
from gpu_lifecycle.model.progress import announce, say
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.teardown.delete import await_gone


def settled(session: Session, ref: Ref, timeout: float) -> Obj | None:
    """The object's metadata, once a deletion that an earlier run began has ended."""
    live = session.cluster.get(ref.at_any_version(), metadata_only=True)
    if live and is_terminating(live):
        await_gone(session.cluster, [live], timeout)
        return session.cluster.get(ref.at_any_version(), metadata_only=True)
    return live


def apply_own(session: Session, obj: Obj, timeout: float, *, force: bool = False) -> None:
    ref = Ref.of(obj)
    live = settled(session, ref, timeout)
    if live and not ownership.owned_by(live, session.stack):
        raise Refused([foreign_owner([live], ownership.describe_owner(live), ownership.install_of(obj))])

    def unanswered() -> str | None:
        try:
            if force:
                session.cluster.apply(obj, force=True)
            else:
                apply_unless_edited(session, obj)
        except ApiError as error:
            # Webhooks and newly served kinds need a moment.
            if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.SERVICE_UNAVAILABLE) or "failed calling" in str(error):
                return str(error)
            raise ClusterError(f"The cluster rejected {ref}: {error}") from error
        return None

    await_answer(ref, "to be accepted", unanswered, timeout)
    if live and not kinds.is_built_in(ref.kind):
        _drop_stale_defaults(session, obj)


def _drop_stale_defaults(session: Session, obj: Obj) -> None:
    """What an earlier CRD filled in has no owner, so no apply takes it away. A dry run shows a fresh object."""
    live = session.cluster.get(Ref.of(obj))
    unowned = unowned_fields(live, "spec") if live else []
    if not live or not unowned:
        return
    try:
        namesake = {**obj, "metadata": {**obj["metadata"], "name": "gpu-lifecycle-probe"}}
        fresh = session.cluster.create(namesake, dry_run=True)
        if stale := sorted(path for path in unowned if value_at(fresh, path) is None):
            removal = merge(*map(_taking_out, stale))
            if session.cluster.patch(live, removal):
                announce(
                    "reset",
                    obj,
                    f"{some(map(path_text, stale))}, which an earlier version of the CRD had set by default",
                )
    except ApiError as error:
        say(f"{Ref.of(obj)} keeps the defaults of its earlier CRD: {error}")


def _taking_out(path: Sequence[str]) -> Obj:
    return {path[0]: _taking_out(path[1:]) if path[1:] else None}


def waivers_of_conflicts(findings: Iterable[Finding], waivers: Iterable[Waiver]) -> list[Waiver]:
    """An edit whose waiver is bound conflicts again when its object is applied. These let just those objects pass."""
    edits = (each for each in apply_waivers(findings, waivers) if each.id == "live-edits" and each.waived)
    return [Waiver(each.id, each.addon, change_id(ref.key)) for each in edits for ref in each.objects]


def apply_unless_edited(session: Session, obj: Obj) -> None:
    try:
        session.cluster.apply(obj)
    except ApiError as error:
        if not error.is_field_conflict:
            raise
        edit = Finding(
            "live-edits",
            f"Someone else has changed fields of {Ref.of(obj)} that the stack sets",
            cause=str(error),
            fix="To keep their changes, put the same values into the stack file.",
            objects=(Ref.of(obj),),
            addon=ownership.install_of(obj),
            change=change_id(Ref.of(obj).key),
        )
        session.judge([edit])
        session.cluster.apply(obj, force=True)
