"""Finalizing the resources of a chart that the catalog does not describe.

Such a chart can run several controllers, and one may be dead while another works. So each kind is judged by the
controllers that may update it, and one that serves is never stopped.
"""

import time
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

from gpu_lifecycle.catalog import BUILT_IN
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, may_hold_old_versions
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, finalizers_of, owners_of, refs
from gpu_lifecycle.model.ownership import install_of, owned_by
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.rbac import Grants
from gpu_lifecycle.model.releases import hook_events
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.traits import Traits
from gpu_lifecycle.model.workloads import backends, selector_of
from gpu_lifecycle.teardown.controllers import await_pods_gone, scale_to_zero
from gpu_lifecycle.teardown.delete import reap
from gpu_lifecycle.teardown.finalizers import strip
from gpu_lifecycle.teardown.finalizing import RESTART_GRACE_SECONDS, Drain
from gpu_lifecycle.teardown.gate import stop_converting
from gpu_lifecycle.teardown.liveness import Health, Liveness, State
from gpu_lifecycle.teardown.order import batches
from gpu_lifecycle.teardown.products import note_products
from gpu_lifecycle.teardown.safety import permit_own, permit_registrations, permit_strip

_GONE = Health(State.ABSENT, "its controller is gone")


class DrainByKind(Drain):
    """The drain of an add-on that is known by its traits."""

    @cached_property
    def _unready(self) -> dict[object, float]:
        """By Service or kind, since when its pods have not been ready."""
        return {}

    def stop_if_dead(self) -> None:
        if self._session.is_leaving(self._entry.name):
            note_products(self._session, self._inventory.footprint(self._entry.name))
            goal = f"{self._entry.name}'s webhooks and APIServices"
            wait_until(goal, self._reap_dead_callers, 2 * RESTART_GRACE_SECONDS + self._timeout)

    def _batches(self, targets: Sequence[Obj]) -> list[list[Obj]]:
        """Users' objects rely on the chart's, and a hook's resource often is what makes the other controllers run."""

        def stage(obj: Obj) -> int:
            is_own = owned_by(obj, self._session.stack)
            return 2 if is_own and hook_events(obj) else int(is_own or bool(owners_of(obj)))

        return batches(targets, stage)

    def _is_dead(self, subject: object, health: Health) -> bool:
        if health.state is State.SERVING:
            self._unready.pop(subject, None)
            return False
        unready_for = time.monotonic() - self._unready.setdefault(subject, time.monotonic())
        return health.state is not State.RESTARTING or unready_for >= RESTART_GRACE_SECONDS

    def _reap_dead_callers(self) -> str:
        """Remove what calls a dead Service of the add-on. Of one that may be merely restarting, say what is wrong."""
        session, cluster, name = self._session, self._session.cluster, self._entry.name
        footprint, liveness = self._inventory.footprint(name), Liveness(cluster)
        listed = [obj for kind in kinds.REGISTRATIONS for obj in cluster.each(kind)]
        callers = permit_registrations(session.stack, footprint, listed, "").objects
        converted = [crd for crd in self._crds if install_of(crd) == name and may_hold_old_versions(crd)]
        services = {*(ref for obj in callers for ref in backends(obj)), *map(converter_of, converted)}
        judged = {ref: liveness.of_service(ref) for ref in sorted(filter(None, services))}
        dead = {ref: health for ref, health in judged.items() if self._is_dead(ref, health)}
        for ref, health in dead.items():
            theirs = (obj for obj in callers if ref in backends(obj))
            reap(cluster, permit_registrations(session.stack, footprint, theirs, health.reason))
            for crd in (crd for crd in converted if converter_of(crd) == ref):
                stop_converting(session, crd)
                self._crds = [each for each in self._crds if each is not crd]
        return next((h.reason for ref, h in judged.items() if ref not in dead and h.state is not State.SERVING), "")

    def _strip_if_dead(self, objects: Sequence[Obj]) -> None:
        session, entry = self._session, self._entry
        if any(map(finalizers_of, objects)) and session.is_leaving(entry.name):
            self._reap_dead_callers()  # Whoever takes a finalizer off has to pass the webhooks.
        held = sorted((obj for obj in objects if any(map(entry.finalizes, finalizers_of(obj)))), key=Kind.of)
        for kind, group in groupby(held, Kind.of):
            controllers, liveness = self._controllers(kind), Liveness(session.cluster)
            health = max((_health(liveness, each) for each in controllers), key=lambda h: h.state, default=_GONE)
            is_dead = self._is_dead(kind, health)
            if working := refs(self._other_finalizers(kind) if is_dead else health.workloads):
                self._why_unstripped = (
                    f", and is left to {some(working)}. If that controller cannot remove the finalizer, scale it to "
                    "zero and run again"
                )
            if working or not is_dead:
                continue
            self._stop_all(controllers, health.reason)
            others = Liveness(session.cluster).of_rivals(entry, session.stack, self._inventory.footprint(entry.name))
            own = self._controllers(kind)
            # One that someone has scaled to zero can come back, unless this run removes it.
            permit = permit_strip(entry.name, group if all(map(self._may_stop, own)) else (), own, others)
            for obj in permit.objects:
                strip(session.cluster, permit, obj, list(filter(entry.finalizes, finalizers_of(obj))))

    def _controllers(self, kind: Kind) -> list[Obj]:
        """Those of the traits, and any that an unfinished upgrade has left under another name."""
        traits = self._entry.traits or Traits()
        known = {Ref.from_key(key) for keys in traits.controllers.values() for key in keys}
        stated = filter(None, map(self._session.cluster.get, traits.controllers_of(kind) or sorted(known)))
        unknown = (obj for obj in self._own() if Ref.of(obj) not in known)
        return [*stated, *(obj for obj in unknown if self._entry.is_controller(obj) or not known)]

    def _other_finalizers(self, kind: Kind) -> list[Obj]:
        """The serving workloads that the traits do not name, and whose live roles let them finalize the kind.

        An operator can leave that to a controller that it has started. A stranger's role must name the API group, as
        many hold wildcards. A queue manager's does too, and so can that of an add-on which goes in this run.
        """
        cluster, liveness, entry = self._session.cluster, Liveness(self._session.cluster), self._entry
        resource = cluster.resource(kind)
        serving = [each for each in liveness.workloads() if _health(liveness, each).state is State.SERVING]
        if not serving or not resource or kinds.is_built_in(kind):
            return []
        grants, crd = Grants(o for each in kinds.RBAC for o in cluster.each(each)), f"{resource.plural}.{kind.group}"

        def is_stranger(workload: Obj) -> bool:
            return not self._may_stop(workload) and not any(
                other.is_controller(workload) for other in BUILT_IN.values()
            )

        return [
            each
            for each in serving
            if (grants.may_finalize(each, crd) if entry.owns(each) else is_stranger(each) and grants.serves(each, crd))
        ]

    def _may_stop(self, workload: Obj) -> bool:
        return owned_by(workload, self._session.stack) and self._session.is_leaving(install_of(workload))

    def _stop_all(self, controllers: Sequence[Obj], why: str) -> None:
        session, going = self._session, list(filter(self._may_stop, controllers))
        for controller in (each for each in going if Kind.of(each) in kinds.CONTROLLERS):
            scale_to_zero(session, controller, why)
        reap(session.cluster, permit_own(session.stack, kinds.DAEMON_SET.among(going), f"{why}, and cannot be scaled"))
        await_pods_gone(session, {Ref.of(obj).key: selector_of(obj) for obj in going}, self._timeout)


def _health(liveness: Liveness, workload: Obj) -> Health:
    if dig(workload, "status", "numberReady"):
        return Health(State.SERVING, f"{Ref.of(workload)} runs", (workload,))
    return liveness.of_workload(workload)
