"""The sweep after a teardown: removing what still bears the stack's markers, and proving that nothing is left."""

from collections.abc import Callable, Sequence

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Refused
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, refs, uid_of
from gpu_lifecycle.model.ownership import install_of
from gpu_lifecycle.model.progress import announce
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.teardown.assessment import Scope
from gpu_lifecycle.teardown.delete import await_gone, delete
from gpu_lifecycle.teardown.gate import pass_gate
from gpu_lifecycle.teardown.inventory import take_inventory
from gpu_lifecycle.teardown.namespaces import remove_namespace
from gpu_lifecycle.teardown.order import Stage, batches, stage_of
from gpu_lifecycle.teardown.resources import remove_crd, remove_resource
from gpu_lifecycle.teardown.safety import permit_own

UNTRACKED = "it has the stack's ownership label, but was not in Pulumi's state"


def sweep(
    session: Session, kind_keys: Sequence[str], going: Callable[[Obj], bool], timeout: float, why: str = UNTRACKED
) -> None:
    """Remove the stack's objects of which `going` holds, in the safe order and with the usual checks."""
    inventory = take_inventory(session.cluster, session.stack, kind_keys)
    found = pass_gate(session, Scope(kind_keys, going)).going if any(map(going, inventory.objects)) else []
    for batch in batches(found):
        _remove(session, batch, timeout, why)
    inventory = take_inventory(session.cluster, session.stack, kind_keys) if found else inventory
    handled = set(map(uid_of, found))  # Each of these is gone, or was kept on purpose.
    if left := refs(obj for obj in inventory.objects if going(obj) and uid_of(obj) not in handled):
        cause = "Something outside the stack recreates them, with the stack's ownership label."
        fix = "Find what creates them in their `metadata.managedFields`. Stop it, then run again."
        summary = f"{count(len(left), 'object')} of the stack came back after being deleted"
        raise Refused([Finding("residue", summary, cause, fix, left)])
    if hidden := inventory.hidden:
        summary = f"Could not check for leftover objects among {some(kind.key for kind in hidden)}"
        fix = "Get their controller running, and look for the label gpu-lifecycle/stack."
        session.judge([Finding("unchecked", summary, next(iter(hidden.values())), fix, severity=Severity.WARNING)])


def sweep_running(session: Session, install: str, timeout: float) -> None:
    """Remove what keeps an install's pods alive. A killed `up` can have left it out of Pulumi's state."""
    served = [
        kind for kind in session.cluster.rediscover() if kind.group in session.catalog[install].controller.crd_groups
    ]
    # Without a CRD it is a view, which the stopped controller served.
    custom = [kind for kind in served if session.cluster.definition(kind, metadata_only=True)]
    running = {*custom, *kinds.REGISTRATIONS, *kinds.LONG_RUNNING}
    kind_keys = [kind.key for kind in running]

    def going(obj: Obj) -> bool:
        return install_of(obj) == install and Kind.of(obj) in running

    if any(map(going, take_inventory(session.cluster, session.stack, kind_keys, crds=()).objects)):
        sweep(session, kind_keys, going, timeout)


def _remove(session: Session, batch: Sequence[Obj], timeout: float, why: str) -> None:
    permit, action = permit_own(session.stack, batch, why), "reap" if why == UNTRACKED else "delete"
    for obj in batch:
        match stage_of(Kind.of(obj)):
            case Stage.NAMESPACES:
                remove_namespace(session, Ref.of(obj).name)
            case Stage.CRDS:
                if remove_crd(session, Ref.of(obj), timeout):
                    announce(action, obj, why)
            case Stage.RESOURCES:
                remove_resource(session, Ref.of(obj), timeout)
            case _:
                delete(session.cluster, permit, obj, why, action=action)
    await_gone(session.cluster, permit.objects, timeout)
