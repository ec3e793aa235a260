"""The steps at either end of a teardown: the gate before the first delete, and the sweep after the last."""

from collections.abc import Callable, Collection, Sequence

from gpu_lifecycle.actions.clearance import clear
from gpu_lifecycle.actions.crds import remove_crd
from gpu_lifecycle.actions.drain import Drain, begin_deleting
from gpu_lifecycle.actions.namespaces import has_borrowed_labels, remove_namespace
from gpu_lifecycle.actions.objects import await_gone, own_live
from gpu_lifecycle.actions.session import Session
from gpu_lifecycle.catalog import CATALOG, serving
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.checks.holdings import survey
from gpu_lifecycle.checks.removal import Scope
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Refused
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, name_of, refs
from gpu_lifecycle.model.ownership import install_of, is_aggregation_ghost
from gpu_lifecycle.model.text import count, some


def whole_stack(kind_keys: Sequence[str], by_name: Collection[str]) -> Scope:
    return Scope(kind_keys, lambda obj: True, lambda install: True, by_name)


def open_gate(session: Session, scope: Scope, timeout: float) -> None:
    assessment = clear(session, scope)
    for install in sorted(assessment.holdings.installs & CATALOG.keys()):
        if any(Kind.of(obj) in kinds.REGISTRATIONS for obj in assessment.holdings.of(install)):
            Drain(session, install, assessment, timeout).stop_if_dead()


def remove_resource(session: Session, ref: Ref, timeout: float) -> None:
    """Delete one custom resource that no drain has taken."""
    if live := own_live(session, ref):
        scope_kinds = [kind.key for kind in (ref.kind, kinds.SERVICE)]
        assessment = clear(session, Scope(scope_kinds, lambda obj: Ref.of(obj) == ref))
        entry = serving(ref.kind.group)
        if entry and (holders := _unrecorded_holders(session, entry, live)):
            begin_deleting(session, [live], f"it stays Terminating while {some(map(str, holders))} may use it")
        else:
            Drain(session, entry.name if entry else install_of(live), assessment, timeout).delete([live])


def _unrecorded_holders(session: Session, entry: Entry, obj: Obj) -> Sequence[Ref]:
    """The install's own objects that should have gone first. A killed `up` left them out of Pulumi's state.

    A wait for `obj` would never end, so the install's closing sweep takes them all. They must not be deleted here:
    `up --target` looks the same as a destroy, and may want them.
    """
    install = install_of(obj)
    if install in session.staying or entry.finalizers.isdisjoint(finalizers_of(obj)):
        return ()
    earlier = entry.drain_order[: entry.drain_stage(Kind.of(obj))]
    own = survey(session.cluster, session.stack, [kind.key for kind in earlier], crds=()).of(install)
    return refs(each for each in own if Kind.of(each) in earlier)


def _sweep_order(obj: Obj) -> tuple[int, int]:
    kind = Kind.of(obj)
    if not kinds.is_built_in(kind):
        entry = serving(kind.group)
        return 0, entry.drain_stage(kind) if entry else 0
    groups = (kinds.REGISTRATIONS, kinds.WORKLOADS, (), (kinds.CRD,), (kinds.NAMESPACE,))
    return next((rank for rank, group in enumerate(groups, 1) if kind in group), 3), 0


def sweep(session: Session, install: str, kind_keys: Sequence[str], roles: Collection[str], timeout: float) -> None:
    """Remove what is still marked for an install, or with "" for the stack, and prove that nothing is left."""
    sweep_where(session, kind_keys, lambda obj: install in ("", install_of(obj)), timeout)
    for role in session.cluster.lookup(map(Ref.from_key, roles)).values():
        if is_aggregation_ghost(role):
            session.reap(role, "Kubernetes wrote it again after it was deleted")


def sweep_running(session: Session, install: str, timeout: float) -> None:
    """What keeps an install's pods alive. A killed `up` can have made it without a word to Pulumi's state."""
    served = [kind for kind in session.cluster.rediscover() if kind.group in CATALOG[install].crd_groups]
    # Without a CRD it is a view, which the stopped controller served.
    custom = [kind for kind in served if session.cluster.definition(kind, metadata_only=True)]
    running = {*custom, *kinds.REGISTRATIONS, *kinds.CONTROLLERS, kinds.DAEMON_SET}
    kind_keys = [kind.key for kind in running]

    def going(obj: Obj) -> bool:
        return install_of(obj) == install and Kind.of(obj) in running

    if any(map(going, survey(session.cluster, session.stack, kind_keys, crds=()).objects)):
        sweep_where(session, kind_keys, going, timeout)


def sweep_where(session: Session, kind_keys: Sequence[str], going: Callable[[Obj], bool], timeout: float) -> None:
    def leftovers() -> list[Obj]:
        return [obj for obj in survey(session.cluster, session.stack, kind_keys).objects if going(obj)]

    if leftovers():
        for obj in sorted(clear(session, Scope(kind_keys, going)).going, key=_sweep_order):
            _remove(session, obj, timeout)
        if left := leftovers():
            raise Refused([_residue(left)])


def restore_borrowed_namespaces(session: Session) -> None:
    for namespace in session.cluster.each(kinds.NAMESPACE, metadata_only=True):
        if has_borrowed_labels(session, namespace):
            remove_namespace(session, name_of(namespace))


def _remove(session: Session, obj: Obj, timeout: float) -> None:
    ref = Ref.of(obj)
    session.log("reap", obj, "it is marked as the stack's, and Pulumi's state did not have it")
    if ref.kind == kinds.NAMESPACE:
        remove_namespace(session, ref.name)
    elif ref.kind == kinds.CRD:
        remove_crd(session, ref, timeout)
    elif not kinds.is_built_in(ref.kind):
        remove_resource(session, ref, timeout)
    else:
        session.cluster.delete(obj)
        await_gone(session, [obj], timeout)


def _residue(left: Sequence[Obj]) -> Finding:
    return Finding(
        "residue",
        f"{count(len(left), 'object')} of the stack came back after being deleted",
        cause="Something outside the stack creates them, markers included.",
        fix="Their `metadata.managedFields` name it. Stop it, then run again.",
        objects=refs(left),
    )
