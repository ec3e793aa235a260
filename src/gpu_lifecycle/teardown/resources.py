"""Removing one custom resource, or CRDs. Each repeats the checks, since the gate and the drain may not have run."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds, ownership
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import DeadlineError
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, refs
from gpu_lifecycle.model.ownership import install_of, is_kept
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.teardown.assessment import Scope
from gpu_lifecycle.teardown.delete import await_gone, delete
from gpu_lifecycle.teardown.drain import crds_of, drain_of
from gpu_lifecycle.teardown.gate import authorize
from gpu_lifecycle.teardown.inventory import own_live, take_inventory
from gpu_lifecycle.teardown.safety import permit_own

_USUAL_SECONDS = 20


def disown(session: Session, obj: Obj, why: str) -> None:
    """Leave an object in place, with no marker."""
    labels = (ownership.STACK_LABEL, ownership.INSTALL_LABEL)
    annotations = (ownership.IDENTITY, ownership.KEEP, ownership.CONTENT_DIGEST, ownership.SECRET_PLACES)
    if session.cluster.patch(
        obj, {"metadata": {"labels": dict.fromkeys(labels), "annotations": dict.fromkeys(annotations)}}
    ):
        announce("keep", obj, why)


def remove_own(session: Session, wanted: Iterable[Ref], timeout: float, why: str = "") -> None:
    """Delete objects of built-in kinds, if they are still the stack's, and wait until they are gone."""
    live = filter(None, (own_live(session.cluster, session.stack, ref) for ref in wanted))
    permit = permit_own(session.stack, live, why or "it belongs to the stack, and Pulumi is deleting its resource")
    for obj in permit.objects:
        delete(session.cluster, permit, obj, why, action="reap")
    await_gone(session.cluster, permit.objects, timeout)


def remove_resource(session: Session, ref: Ref, timeout: float) -> None:
    """Delete one custom resource that no drain has taken."""
    live, entry = own_live(session.cluster, session.stack, ref), session.catalog.finalizing(ref.kind)
    if live is None:
        return
    scope = Scope([ref.kind.key, kinds.SERVICE.key], lambda obj: Ref.of(obj) == ref, keys=[ref.key], crds=())
    assessment, permit = authorize(session, scope)
    if entry is None:
        delete(session.cluster, permit, live, "its add-on no longer includes it")
        await_gone(session.cluster, [live], timeout)
    elif holders := _untracked_holders(session, entry, live):
        delete(session.cluster, permit, live, f"it stays Terminating while {some(holders)} may use it")
    else:
        drain_of(session, entry.name, assessment.inventory, timeout).delete(permit, [live])


def _untracked_holders(session: Session, entry: Entry, obj: Obj) -> Sequence[Ref]:
    """The install's own objects that should have gone first, and that a killed `up` left out of Pulumi's state.

    A wait for `obj` would never end, so the install's closing sweep takes them all.
    """
    install = install_of(obj)
    if not session.is_leaving(install) or entry.teardown.finalizers.isdisjoint(finalizers_of(obj)):
        return ()
    earlier = entry.teardown.drain_order[: entry.drain_stage(Kind.of(obj))]
    own = take_inventory(session.cluster, session.stack, [kind.key for kind in earlier], crds=()).of(install)
    return refs(each for each in own if Kind.of(each) in earlier)


def remove_crd(session: Session, ref: Ref, timeout: float) -> bool:
    """Delete one of the stack's CRDs, unless it is to be kept. Returns whether it was deleted."""
    live = own_live(session.cluster, session.stack, ref)
    if live is None:
        return False
    if not is_kept(live) and remove_crds(
        session, install_of(live), Scope((), lambda obj: Ref.of(obj) == ref, crds=[live]), timeout
    ):
        return True
    why = "the add-on has `keepCrds`" if is_kept(live) else "other systems share it, and it holds their objects"
    disown(session, live, why)
    return False


def remove_crds(session: Session, install: str, scope: Scope, timeout: float) -> list[Obj]:
    """Delete the CRDs in `scope` with all that they hold, and return them."""
    cluster, (assessment, permit) = session.cluster, authorize(session, scope)
    if assessment.contents and install in session.catalog:
        drain_of(session, install, assessment.inventory, timeout, crds_of(assessment)).delete(
            permit, assessment.contents
        )
        assessment, permit = authorize(session, scope)  # That can take long, and users may have added objects.
    crds = crds_of(assessment)
    concurrently(lambda crd: delete(cluster, permit, crd), crds)

    # Reading a CRD over and over would slow the API server down in deleting it.
    def listed() -> str:
        served = cluster.rediscover()
        return some(f"{Ref.of(crd)} is still served" for crd in crds if stored_kind(crd) in served)

    with suppress(DeadlineError):
        wait_until("deletions to finish", listed, min(timeout / 2, _USUAL_SECONDS))
    await_gone(cluster, crds, timeout)
    return crds
