"""Taking a repair's steps: each object is read, saved, and written only as it was saved."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from enum import StrEnum

from gpu_lifecycle.backup.files import run_folder, write_backup
from gpu_lifecycle.catalog import CATALOG, queue_drains
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.doctor.checks.rollouts import replica_sets
from gpu_lifecycle.doctor.problems import Action, Remedy
from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, labels_of, namespace_of, owners_of, uid_of
from gpu_lifecycle.model.progress import announce, say, wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import selector_of
from gpu_lifecycle.teardown.controllers import await_pods_gone, stop
from gpu_lifecycle.teardown.delete import delete, delete_webhooks
from gpu_lifecycle.teardown.finalizers import strip
from gpu_lifecycle.teardown.gate import stop_converting
from gpu_lifecycle.teardown.liveness import Liveness
from gpu_lifecycle.teardown.nodes import clear_node
from gpu_lifecycle.teardown.safety import permit_approved

_MOST_ATTEMPTS = 5
# There can be thousands of these, and their order within a kind does not matter.
_UNORDERED = (Action.STRIP, Action.CLEAR, Action.LABEL)


class Outcome(StrEnum):
    """What became of one step."""

    DONE = "done"
    CHANGED = "changed"  # Since it was diagnosed. It is judged afresh.
    FAILED = "failed"


def take(session: Session, steps: Sequence[Remedy], timeout: float) -> list[tuple[Outcome, str]]:
    """`steps` share one action and one kind. Each gets its outcome, with the API server's reason if it failed."""
    current = concurrently(lambda step: _read(session, step), steps)
    saved = [live for live in current if isinstance(live, dict)]
    if saved:
        write_backup(session.target, run_folder(session.target), f"{steps[0].action}-{steps[0].ref.kind.name}", saved)

    def one(pair: tuple[Remedy, Obj | tuple[Outcome, str]]) -> tuple[Outcome, str]:
        step, live = pair
        if not isinstance(live, dict):
            return live
        try:
            return Outcome.DONE if _act(session, step, live, timeout) else Outcome.CHANGED, ""
        except (ApiError, Unreadable, ValueError) as error:
            return Outcome.FAILED, str(error)

    pairs = list(zip(steps, current, strict=True))
    outcomes = concurrently(one, pairs) if steps[0].action in _UNORDERED else list(map(one, pairs))
    for step, (outcome, reason) in zip(steps, outcomes, strict=True):
        if outcome is not Outcome.DONE:
            say(f"skip {step.ref}: {reason or 'it has changed since it was diagnosed'}")
    return outcomes


def _act(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    """Try again if only the status has changed since the read. A later round may no longer recognise the object."""
    for _ in range(_MOST_ATTEMPTS):
        if _ACTIONS[step.action](session, step, live, timeout):
            return True
        again = _read(session, step)
        if not isinstance(again, dict) or again["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"]:
            break
        live = again
    return False


def _read(session: Session, step: Remedy) -> Obj | tuple[Outcome, str]:
    try:
        live = session.cluster.get(step.ref)
    except Unreadable as error:
        return Outcome.FAILED, str(error)
    if live is None:
        return Outcome.DONE, ""
    return live if _is_as_diagnosed(step, live) else (Outcome.CHANGED, "")


def _is_as_diagnosed(step: Remedy, live: Obj) -> bool:
    """A change of status alone does not count, or a busy object could never be repaired."""
    then, now = step.target["metadata"], live["metadata"]
    if then["uid"] != now["uid"] or step.ref.kind == kinds.POD or then["resourceVersion"] == now["resourceVersion"]:
        return bool(then["uid"] == now["uid"])
    same_metadata = all(
        then.get(key) == now.get(key) for key in ("generation", "labels", "finalizers", "ownerReferences")
    )
    has_status = "generation" in now or step.ref.kind == kinds.NODE
    return same_metadata and has_status and releases.release_of(live) == releases.release_of(step.target)


def _delete(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    deleted = delete(session.cluster, permit_approved(step.target, step.why), live, step.why, unchanged=True)
    is_first = CATALOG[step.addon].operands.is_ended_first if step.addon in CATALOG else None
    if deleted and is_first and is_first(live):
        await_pods_gone(session, {step.ref.key: selector_of(live)}, timeout)
    return deleted


def _unhook(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    return delete_webhooks(session.cluster, permit_approved(step.target, step.why), live, step.names)


def _stop(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    def running() -> str | None:
        pod = session.cluster.get(step.ref)
        is_running = pod and uid_of(pod) == uid_of(live) and Liveness(session.cluster).may_still_run(pod)
        return "it is in its grace period" if is_running else None

    if Kind.of(live) == kinds.POD:
        wait_until(f"{step.ref} to terminate", running, timeout, "Look at its events, then run again.")
        return True
    if stopped := stop(session, live, step.why, unchanged=True):
        await_pods_gone(session, {step.ref.key: selector_of(live)}, timeout)
    return stopped


def _drain(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    def admitted() -> str | None:
        return some(queue_drains.occupants(session.cluster, [live]).get(step.ref, ())) or None

    # A busy queue's status is written all the time, so only its UID is pinned.
    if patched := bool(session.cluster.patch(live, queue_drains.DRAINING)):
        announce("drain", live, step.why)
        wait_until(f"{step.ref} to be empty", admitted, timeout, f"{queue_drains.IF_STALLED} Nothing was deleted.")
    return patched


def _retire(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    def unserved() -> str | None:
        sets = replica_sets(session.cluster, namespace_of(live), owners_of(live)[0]["uid"])
        if sets and uid_of(sets[-1]) != uid_of(live) and dig(sets[-1], "status", "readyReplicas"):
            say(f"{Ref.of(sets[-1])} is ready")
            return None
        return "it has no ready pod"

    if deleted := _delete(session, step, live, timeout):
        wait_until("the new ReplicaSet to be ready", unserved, timeout, "Read its pod's log. Do not roll back.")
    return deleted


def _unlock(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    content = releases.decode(live)
    content["info"] |= {
        "status": "failed",
        "description": f"Left {releases.status_of(live)}, and unlocked by gpu-lifecycle",
    }
    labels = {"status": "failed", "modifiedAt": str(int(datetime.now(UTC).timestamp()))}
    changes = {"metadata": {"labels": labels}, "data": {"release": releases.encode(live, content)}}
    if patched := bool(session.cluster.patch(live, changes, unchanged=True)):
        announce("unlock", live, step.why)
    return patched


def _strip(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    return strip(session.cluster, permit_approved(step.target, step.why.partition(", as ")[2]), live, step.names)


def _clear(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    unlisted = [label for label in labels_of(live) if label not in step.names]
    return clear_node(session.cluster, CATALOG[step.addon], live, {"labels": unlisted})


def _label(session: Session, step: Remedy, live: Obj, timeout: float) -> bool:
    changes = {"metadata": {"labels": dict.fromkeys(step.names, step.value)}}
    if patched := bool(session.cluster.patch(live, changes, unchanged=True)):
        announce("label", live, step.why)
    return patched


_ACTIONS: dict[Action, Callable[[Session, Remedy, Obj, float], bool]] = {
    Action.UNHOOK: _unhook,
    Action.STOP: _stop,
    Action.UNREGISTER: _delete,
    Action.STOP_CONVERTING: lambda session, step, live, timeout: stop_converting(session, live, unchanged=True),
    Action.DRAIN: _drain,
    Action.DELETE: _delete,
    Action.STRIP: _strip,
    Action.RETIRE: _retire,
    Action.UNLOCK: _unlock,
    Action.CLEAR: _clear,
    Action.LABEL: _label,
}
