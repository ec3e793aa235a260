"""Installing, upgrading or borrowing a CRD. Whether one is ours is always read from the cluster."""

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.adoption import fold_helms_fields
from gpu_lifecycle.install.apply import settled
from gpu_lifecycle.install.preflight import foreign_owner, is_borrowable
from gpu_lifecycle.install.storage import store_as
from gpu_lifecycle.model import ownership
from gpu_lifecycle.model.crds import converter_of, group_of, served_versions, stored_kind
from gpu_lifecycle.model.errors import LifecycleError, Refused
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, name_of, refs
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.plan import crd_changes
from gpu_lifecycle.plan.schema import accepts_all_of
from gpu_lifecycle.teardown.delete import await_gone, reap
from gpu_lifecycle.teardown.gate import NO_CONVERSION
from gpu_lifecycle.teardown.safety import permit_empty


def install_crd(session: Session, crd: Obj, markers: Obj, *, adopt: bool, timeout: float) -> None:
    """`markers` is the metadata that makes it ours."""
    ref, install = Ref.of(crd), markers["labels"][ownership.INSTALL_LABEL]
    live = settled(session, ref, timeout)
    is_ours = live is None or ownership.owned_by(live, session.stack)
    if live and not is_ours and not is_borrowable(live, install):
        raise Refused([foreign_owner([live], ownership.describe_owner(live), install)])
    if not is_ours and CATALOG.is_shared(group_of(crd), install):
        announce("borrow", crd, "someone else installed it; it is used as it is")
        return
    if is_ours or adopt:
        if live and not is_ours:
            fold_helms_fields(session, ref)
            announce("adopt", crd, "it had no owner, and will now be deleted when the add-on is removed")
        claimed = crd
        for section, entries in markers.items():
            claimed = ownership.with_metadata(claimed, section, entries)
        _await_served(session, _update(session, live and _make_way(session, crd, timeout), claimed), timeout)
    else:
        _await_served(session, _borrow(session, crd, install), timeout)


def _update(session: Session, live: Obj | None, crd: Obj) -> Obj:
    # An injected CA is not ours, and would stay behind as half a converter, which the API server refuses.
    if live and converter_of(live) and not converter_of(crd):
        session.cluster.patch(live, {"spec": NO_CONVERSION})
    return session.cluster.apply(crd, force=True)


def _make_way(session: Session, crd: Obj, timeout: float) -> Obj:
    live = session.cluster.get(Ref.of(crd)) or crd
    if why := crd_changes.needs_recreating(live, crd):
        if held := session.cluster.contents(live, metadata_only=True):
            raise LifecycleError(f"{Ref.of(crd)} cannot be updated while it holds {some(refs(held))}. {why}.")
        reap(session.cluster, permit_empty(live, held, f"it has no objects, and will be recreated. {why}"))
        await_gone(session.cluster, [live], timeout)
    elif crd_changes.lost_versions(live, crd):
        store_as(session, live, crd_changes.common_version(live, crd), timeout)
    return live


def _borrow(session: Session, crd: Obj, install: str) -> Obj:
    live = session.cluster.get(Ref.of(crd)) or crd
    is_safe = accepts_all_of(crd, live)
    if is_safe and (not accepts_all_of(live, crd) or converter_of(live) != converter_of(crd)):
        live = _update(session, live, crd)
        announce("upgrade", crd, "the chart's version accepts all that the existing one did")
    elif not is_safe and not accepts_all_of(live, crd):
        session.judge([_diverged(crd, install)])
    announce("borrow", crd, "it existed before this stack, and is kept when the add-on is removed")
    return live


def _diverged(crd: Obj, install: str) -> Finding:
    return Finding(
        "borrowed-crd-differs",
        f"The existing CRD {name_of(crd)} differs from the chart's, and is left as it is",
        cause="The chart's version could reject or drop something that the existing one accepts.",
        fix="To replace it, set `adopt: true`. The stack then checks the chart's CRD against the existing objects, "
        "installs it, and deletes it when the add-on is removed.",
        objects=(Ref.of(crd),),
        addon=install,
        severity=Severity.WARNING,
    )


def _await_served(session: Session, crd: Obj, timeout: float) -> None:
    """By discovery, as one CRD can take a megabyte to read."""

    def unlisted() -> str | None:
        listed = {resource.kind.version for resource in session.cluster.rediscover().get(stored_kind(crd), [])}
        return None if listed >= served_versions(crd).keys() else "discovery does not list it"

    wait_until(f"{Ref.of(crd)} to be served", unlisted, timeout, "Its `status.conditions` say why.")
