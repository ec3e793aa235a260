"""Deleting custom resources: by their own controller while it lives, by stripping only once it is stopped."""

import time
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

from gpu_lifecycle.actions.clearance import back_up, clear, stop_converting
from gpu_lifecycle.actions.controllers import await_pods_gone, scale_to_zero
from gpu_lifecycle.actions.registrations import reap_registrations
from gpu_lifecycle.actions.session import Session
from gpu_lifecycle.catalog import CATALOG, serving
from gpu_lifecycle.catalog.entry import Fate
from gpu_lifecycle.checks.controllers import Trouble, find_controllers, trouble_of
from gpu_lifecycle.checks.removal import Assessment, Scope
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, may_hold_old_versions
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, is_terminating, owners_of, uid_of
from gpu_lifecycle.model.ownership import install_of
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import selector_of

# How long a controller without a ready pod may be merely restarting.
RESTART_GRACE_SECONDS = 30


class Drain:
    """One add-on's controller, and the deletion of what it finalizes."""

    def __init__(self, session: Session, install: str, assessment: Assessment, timeout: float) -> None:
        self._session = session
        self._entry = CATALOG[install]
        self._assessment = assessment
        self._timeout = timeout
        self._controllers = find_controllers(session.cluster, session.stack, install)
        self._may_stop = install not in session.staying and not self._controllers.foreign
        self._troubled_since: float | None = None
        self._stopped = False

    def stop_if_dead(self) -> None:
        """A dead controller's webhooks would refuse the rest of the teardown."""
        own = self._assessment.holdings.of(self._entry.name)
        if self._may_stop and any(Kind.of(obj) in kinds.REGISTRATIONS for obj in own):
            wait_until(f"{self._entry.name}'s controller", self._undecided, 2 * RESTART_GRACE_SECONDS + self._timeout)

    def stop_if_harmful(self, targets: Sequence[Obj]) -> None:
        if self._may_stop and targets and (why := self._entry.stop_first(self._session.cluster, targets)):
            self._stop(why)

    def delete(self, targets: Sequence[Obj]) -> None:
        def stage(obj: Obj) -> int:
            return self._entry.drain_stage(Kind.of(obj))

        for _, batch in groupby(sorted(targets, key=stage), stage):
            self._delete_stage(list(batch))

    def _delete_stage(self, objects: Sequence[Obj]) -> None:
        cluster = self._session.cluster
        begin_deleting(self._session, objects, f"drained from {self._entry.name}")
        uids = set(map(uid_of, objects))

        def held() -> str | None:
            left = [obj for obj in cluster.lookup(map(Ref.of, objects)).values() if uid_of(obj) in uids]
            self._strip_if_dead(left)
            for kind, other in self._operand_drains.items() if left else ():
                operands = filter(is_terminating, cluster.each(kind, metadata_only=True))
                other._strip_if_dead([o for o in operands if any(owner["uid"] in uids for owner in owners_of(o))])
            return some(f"{Ref.of(obj)} is held by {', '.join(finalizers_of(obj))}" for obj in left) or None

        advice = "A finalizer is stripped only if the catalog knows it and its controller is gone. See why it is held."
        wait_until("custom resources to be finalized", held, self._timeout, advice)

    @cached_property
    def _operand_drains(self) -> dict[Kind, "Drain"]:
        """A living controller waits for its operands, which another add-on's controller finalizes."""
        served = {kind: entry for kind in self._entry.operand_kinds if (entry := serving(kind.group))}
        return {kind: Drain(self._session, e.name, self._assessment, self._timeout) for kind, e in served.items()}

    def _strip_if_dead(self, objects: Sequence[Obj]) -> None:
        held = [obj for obj in objects if self._entry.finalizers.intersection(finalizers_of(obj))]
        if held and self._may_stop and not self._undecided() and self._stopped:
            concurrently(self._strip, held)

    def _undecided(self) -> str | None:
        """Stops the controller if it is dead. Says what is wrong while it is too early to tell."""
        trouble = None if self._stopped else self._trouble()
        if trouble is None:
            self._troubled_since = None
            return None
        self._troubled_since = self._troubled_since or time.monotonic()
        if not trouble.lasting and time.monotonic() - self._troubled_since < RESTART_GRACE_SECONDS:
            return trouble.reason
        self._stop(trouble.reason)
        return None

    def _trouble(self) -> Trouble | None:
        if not self._controllers.own:
            # For an add-on that was never ours, a controller may run where it cannot be recognised.
            return Trouble("its controller is gone", lasting=self._entry.name in self._assessment.holdings.installs)
        return next(filter(None, (trouble_of(self._session.cluster, each) for each in self._controllers.own)), None)

    def _stop(self, why: str) -> None:
        if self._stopped:
            return
        session, footprint = self._session, self._assessment.holdings.footprint(self._entry.name)
        # Before, as its webhooks could refuse the scaling; and after, as it may have registered again.
        reap_registrations(session, footprint, why)
        for controller in self._controllers.own:
            scale_to_zero(session, controller, why)
        await_pods_gone(session, {Ref.of(c).key: selector_of(c) for c in self._controllers.own}, self._timeout)
        reap_registrations(session, footprint, why)
        for each in self._assessment.doomed:
            if install_of(each.crd) == self._entry.name and converter_of(each.crd) and may_hold_old_versions(each.crd):
                stop_converting(session, each.crd)
        self._stopped = True

    def _strip(self, obj: Obj) -> None:
        strip(self._session, obj, self._entry.finalizers, f"{self._entry.name}'s controller is stopped")


def begin_deleting(session: Session, objects: Sequence[Obj], why: str) -> None:
    for obj, deleted in zip(objects, concurrently(session.cluster.delete, objects), strict=True):
        if deleted:
            session.log("delete", obj, why)


def strip(session: Session, obj: Obj, finalizers: frozenset[str], why: str) -> bool:
    """Only from an object that is being deleted, and only as it was read."""
    known = sorted(finalizers.intersection(finalizers_of(obj)))
    others = [name for name in finalizers_of(obj) if name not in known]
    if is_terminating(obj) and session.cluster.patch(obj, {"metadata": {"finalizers": others}}, unchanged=True):
        session.log("strip", obj, f"{', '.join(known)}, as {why}")
        return True
    return False


def drain_install(session: Session, install: str, scope: Scope, timeout: float) -> Assessment:
    """Empty the CRDs that go, and delete the stack's own resources of the add-on's APIs."""
    assessment = clear(session, scope)
    groups = CATALOG[install].crd_groups
    own = [obj for obj in assessment.going if Kind.of(obj).group in groups]
    # A living controller would make these again. They go once it has stopped.
    rebuilt = (Fate.ANYWHERE, Fate.WITH_CRD)
    made = [each for each in CATALOG[install].made if each.fate in rebuilt]
    footprint = assessment.holdings.footprint(install)
    contents = [obj for obj in back_up(session, assessment) if not any(each.covers(obj, footprint) for each in made)]
    targets = list({uid_of(obj): obj for obj in (*own, *contents)}.values())
    drain = Drain(session, install, assessment, timeout)
    drain.stop_if_dead()
    drain.stop_if_harmful(targets)
    drain.delete(targets)
    return assessment
