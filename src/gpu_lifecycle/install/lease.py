"""Telling apart two Pulumi states that have the same project and stack name, and so the same markers.

Each state has a random id. While it has objects on a cluster, it holds a Lease in kube-system that is named after the
stack. Creating that is atomic, so only one state at a time can call the marked objects its own.
"""

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Ref, annotations_of, dig
from gpu_lifecycle.model.ownership import HISTORY, OWED_HOOKS, STACK_LABEL, if_lost
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.teardown.delete import delete
from gpu_lifecycle.teardown.safety import permit_leftover


def lease_of(stack: str) -> Ref:
    return kinds.LEASE.named(f"gpu-lifecycle-{digest(stack)[:16]}", "kube-system")


def holder(session: Session) -> str:
    """The id of the state that holds the stack's Lease, or ""."""
    return str(dig(session.cluster.get(lease_of(session.stack)), "spec", "holderIdentity", default=""))


def owns_markers(session: Session, state_id: str | None, has_objects: bool) -> bool:
    """Whether the objects that bear the stack's markers are this state's. With no Lease, that goes by its record."""
    held_by = holder(session) if state_id else ""
    return held_by == state_id if held_by else has_objects


def namesake_findings(session: Session, state_id: str | None) -> list[Finding]:
    """A state from before there were ids has none to compare."""
    if not state_id or holder(session) in ("", state_id):
        return []
    finding = Finding(
        "foreign-owner",
        f"Another stack named {session.stack} manages this cluster",
        cause="That stack's state is in another Pulumi backend or was lost. This also happens when a component gets a "
        "new parent without an alias, or when its Preflight resource is being replaced.",
        fix="Log in to the backend that holds that state, or add the alias, or give this stack another name. "
        + if_lost(session.stack),
        objects=(lease_of(session.stack),),
    )
    return [finding]


def acquire(session: Session, state_id: str, *, from_lost_state: bool = False) -> None:
    ref, about = lease_of(session.stack), {"annotations": {STACK_LABEL: session.stack}}
    try:
        session.cluster.create(ref.kind.new(ref.name, ref.namespace, metadata=about, spec={"holderIdentity": state_id}))
    except ApiError as error:
        if not error.is_taken_name:
            raise
        if from_lost_state and (held := session.cluster.get(ref)):
            session.cluster.patch(held, {"spec": {"holderIdentity": state_id}}, unchanged=True)
    session.judge(namesake_findings(session, state_id))


def release(session: Session, state_id: str | None) -> None:
    lease = session.cluster.get(lease_of(session.stack))
    if lease and state_id and dig(lease, "spec", "holderIdentity") == state_id:
        delete(session.cluster, permit_leftover(lease, "this stack holds the Lease, and has no objects left"), lease)


def is_as_planned(session: Session, state_id: str, history: str) -> bool:
    lease = session.cluster.get(lease_of(session.stack))
    is_held = lease is not None and dig(lease, "spec", "holderIdentity") == state_id
    return is_held and dig(lease, "metadata", "annotations", HISTORY, default="") == history


def record_history(session: Session, history: str) -> None:
    lease = session.cluster.get(lease_of(session.stack), metadata_only=True)
    if lease and annotations_of(lease).get(HISTORY, "") != history:
        session.cluster.patch(lease, {"metadata": {"annotations": {HISTORY: history or None}}})


def owed_hooks(session: Session, install: str) -> str:
    """Say whether an install's post-install or post-upgrade hooks have still to run: `install`, `upgrade` or ""."""
    lease = session.cluster.get(lease_of(session.stack), metadata_only=True)
    return annotations_of(lease).get(_owed_key(install), "") if lease else ""


def owe_hooks(session: Session, install: str, action: str) -> None:
    """Note that on the Lease, since no resource's state can tell a failed install from a failed destroy."""
    lease = session.cluster.get(lease_of(session.stack), metadata_only=True)
    if lease and annotations_of(lease).get(_owed_key(install), "") != action:
        session.cluster.patch(lease, {"metadata": {"annotations": {_owed_key(install): action or None}}})


def _owed_key(install: str) -> str:
    return f"{OWED_HOOKS}/{install}"
