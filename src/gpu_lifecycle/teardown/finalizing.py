"""Deleting custom resources. Their controller finalizes them while it lives, and they are stripped only if none can."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

from gpu_lifecycle.catalog import serving
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, may_hold_old_versions
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, is_owned_by, is_terminating, owners_of, uid_of
from gpu_lifecycle.model.ownership import install_of
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.waivers import FINALIZERS_VARIABLE
from gpu_lifecycle.model.workloads import selector_of
from gpu_lifecycle.teardown.controllers import await_pods_gone, paused, reap_registrations, scale_to_zero
from gpu_lifecycle.teardown.delete import delete, reap, remaining
from gpu_lifecycle.teardown.finalizers import strip
from gpu_lifecycle.teardown.gate import stop_converting
from gpu_lifecycle.teardown.inventory import Inventory
from gpu_lifecycle.teardown.liveness import Liveness, State
from gpu_lifecycle.teardown.order import batches
from gpu_lifecycle.teardown.originals import detach, taken_over
from gpu_lifecycle.teardown.safety import Permit, permit_leftover, permit_strip

# How long a controller without a ready pod may be merely restarting.
RESTART_GRACE_SECONDS = 30
_log = logging.getLogger(__name__)


class Drain:
    """One add-on's controller, and the deletion of what it finalizes.

    `crds` are about to be deleted, and need no backup or have one. They stop converting when the controller stops.
    """

    def __init__(
        self, session: Session, install: str, inventory: Inventory, timeout: float, crds: Sequence[Obj] = ()
    ) -> None:
        self._session, self._entry, self._inventory = session, session.catalog[install], inventory
        self._timeout, self._crds = timeout, crds
        self._unready_since: float | None = None
        self._stopped, self._why_unstripped = False, ""

    def stop_if_dead(self) -> None:
        """Stop a controller that is down, since its webhooks would refuse the rest of the teardown."""
        if any(Kind.of(obj) in kinds.REGISTRATIONS for obj in self._inventory.of(self._entry.name)):
            wait_until(
                f"{self._entry.name}'s controller", self._stop_once_dead, 2 * RESTART_GRACE_SECONDS + self._timeout
            )

    def stop_if_harmful(self, targets: Sequence[Obj]) -> None:
        if targets and (why := self._entry.teardown.stop_first(self._session.cluster, targets)):
            self._stop(why)

    def delete(self, permit: Permit, targets: Sequence[Obj]) -> None:
        for batch in self._batches(targets):
            with self._keeping_originals(batch):
                self._begin(permit, batch)
            self._await_finalized(batch)

    def _batches(self, targets: Sequence[Obj]) -> list[list[Obj]]:
        return batches(targets)

    @contextmanager
    def _keeping_originals(self, owners: Sequence[Obj]) -> Iterator[None]:
        """What the controller took over is let go, and it must not run again before the owners are deleted."""
        session = self._session
        with ExitStack() as pause:
            if taken := taken_over(session.cluster, self._entry, owners):
                why = f"it would take ownership of {some(map(Ref.of, taken))} again"
                self._stop(why)
                if not self._stopped:
                    pause.enter_context(paused(session, self._own(), why, self._timeout))
                detach(session.cluster, self._entry, owners, self._timeout)
            yield

    def _begin(self, permit: Permit, objects: Sequence[Obj]) -> None:
        why = f"a custom resource of {self._entry.name}"
        concurrently(lambda obj: delete(self._session.cluster, permit, obj, why), objects)

    def _await_finalized(self, objects: Sequence[Obj]) -> None:
        cluster, uids = self._session.cluster, set(map(uid_of, objects))

        def held() -> str:
            left = remaining(cluster, objects)
            self._strip_if_dead(left)
            for kind, other in self._operand_drains.items() if left else ():
                operands = filter(is_terminating, cluster.each(kind, metadata_only=True))
                other._strip_if_dead([o for o in operands if any(owner["uid"] in uids for owner in owners_of(o))])
            holding = some(f"{Ref.of(obj)} is held by {', '.join(finalizers_of(obj))}" for obj in left)
            return holding and holding + self._why_unstripped

        advice = (
            "gpu-lifecycle removes a finalizer only if it belongs to the add-on and its controller is gone. Find out "
            "why the controller has not removed it."
        )
        advice += f" To treat another finalizer as the add-on's, set {FINALIZERS_VARIABLE}={self._entry.name}:NAME."
        if not self._session.is_leaving(self._entry.name):
            advice += (
                " This run does not stop the controller, because the add-on is not being removed or the run uses "
                "--target or --exclude."
            )
        wait_until("custom resources to be finalized", held, self._timeout, advice)

    @cached_property
    def _operand_drains(self) -> dict[Kind, "Drain"]:
        """A living controller waits for its operands, which another add-on's controller finalizes."""
        served = {kind: entry.name for kind in self._entry.operands.kinds if (entry := serving(kind.group))}
        return {kind: Drain(self._session, name, self._inventory, self._timeout) for kind, name in served.items()}

    def _own(self) -> list[Obj]:
        return Liveness(self._session.cluster).own_controllers(self._entry, self._session.stack)

    def _strip_if_dead(self, objects: Sequence[Obj]) -> None:
        session, entry = self._session, self._entry
        held = [obj for obj in objects if entry.teardown.finalizers.intersection(finalizers_of(obj))]
        if not held or self._stop_once_dead():
            return
        own = self._own()
        if own and not self._stopped:
            return
        others = Liveness(session.cluster).of_rivals(entry, session.stack, self._inventory.footprint(entry.name))
        _log.info("other controllers of %s are %s: %s", entry.name, others.state.name.lower(), others.reason)
        permit = permit_strip(entry.name, held, own, others)
        self._end_first_operands(permit.objects)
        concurrently(lambda obj: strip(session.cluster, permit, obj, entry.teardown.finalizers), permit.objects)

    def _end_first_operands(self, owners: Sequence[Obj]) -> None:
        """Do the finalizer's work, as the garbage collector would take all of the operands at once."""
        cluster, is_first = self._session.cluster, self._entry.operands.is_ended_first
        listed = filter(is_first, cluster.each(kinds.DAEMON_SET)) if is_first and owners else ()
        first = [daemons for daemons in listed if any(is_owned_by(daemons, owner) for owner in owners)]
        for daemons in first:
            reap(cluster, permit_leftover(daemons, "its owner is being deleted, and its pods must terminate first"))
        await_pods_gone(self._session, {Ref.of(each).key: selector_of(each) for each in first}, self._timeout)

    def _stop_once_dead(self) -> str:
        """Stop the stack's controller if it is dead. While it is too early to tell, return what is wrong with it."""
        if self._stopped:
            return ""
        liveness = Liveness(self._session.cluster)
        judged = map(liveness.of_workload, liveness.own_controllers(self._entry, self._session.stack))
        # For an add-on that was never ours, a controller may run where it cannot be recognised.
        unseen = State.ABSENT if self._entry.name in self._inventory.installs else State.RESTARTING
        state, reason = min(((each.state, each.reason) for each in judged), default=(unseen, "its controller is gone"))
        if state is State.SERVING:
            self._unready_since = None
            return ""
        self._unready_since = self._unready_since or time.monotonic()
        if state is State.RESTARTING and time.monotonic() - self._unready_since < RESTART_GRACE_SECONDS:
            return reason
        self._stop(reason)
        return ""

    def _stop(self, why: str) -> None:
        session, name = self._session, self._entry.name
        if self._stopped or not session.is_leaving(name):
            return
        footprint, own = self._inventory.footprint(name), self._own()
        # Before, as its webhooks could refuse the scaling; and after, as it may have registered again.
        reap_registrations(session, footprint, why)
        for controller in own:
            scale_to_zero(session, controller, why)
        await_pods_gone(session, {Ref.of(obj).key: selector_of(obj) for obj in own}, self._timeout)
        reap_registrations(session, footprint, why)
        for crd in self._crds:
            if install_of(crd) == name and converter_of(crd) and may_hold_old_versions(crd):
                stop_converting(session, crd)
        self._stopped = True
