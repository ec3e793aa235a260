"""Is a controller serving, restarting, stopped or absent, and whose is it?

This is the only answer to that question. A teardown asks it of the live cluster, and `doctor` of a snapshot.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from functools import cached_property

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, group_of, without_schemas
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    condition,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
    refs,
)
from gpu_lifecycle.model.ownership import STACK_LABEL, install_of, owned_by
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import (
    as_selector,
    has_ended,
    has_ready_endpoint,
    hopeless_reasons,
    replicas,
    selector_of,
    selects,
)

STUCK_AFTER = 600  # The default for what only time tells from work in progress.
_LOST_POD_SECONDS = 60
_SYSTEM = "kube-system"  # Some controllers, such as cert-manager, keep their Lease there wherever they run.
_STOPPABLE = (*kinds.CONTROLLERS, kinds.REPLICA_SET)


class State(IntEnum):
    """How alive a controller or a Service's backend is."""

    ABSENT = 0  # Nothing is left that could bring it back.
    STOPPED = 1  # Scaled to zero, crashing or unpullable. Its owner may still want it.
    RESTARTING = 2
    SERVING = 3


@dataclass(frozen=True)
class Health:
    """A state, with the evidence for it."""

    state: State
    reason: str = ""
    workloads: tuple[Obj, ...] = ()  # Those that were judged.
    to_stop: tuple[Obj, ...] = ()  # Workloads and pods that must have ended before it counts as absent.

    @property
    def namespaces(self) -> frozenset[str]:
        return frozenset(map(namespace_of, self.workloads))


@dataclass
class Liveness:
    """The controllers of a cluster at one moment. Make a new one to look again."""

    reader: Reader
    now: datetime | None = None
    stuck_after: float = float("inf")  # After so many seconds without a ready pod, a workload counts as stopped.
    abandoned: Collection[str] = ()  # Namespaces whose stopped controllers the user has declared absent.

    def age(self, since: str | datetime) -> float:
        moment = datetime.fromisoformat(since) if isinstance(since, str) else since
        return max(0.0, ((self.now or datetime.now(UTC)) - moment).total_seconds())

    def is_overdue(self, since: str | datetime | None) -> bool:
        return since is not None and self.age(since) >= self.stuck_after

    def may_still_run(self, pod: Obj) -> bool:
        """A pod on a lost node stays Terminating for ever, and does nothing."""
        is_lost = is_terminating(pod) and self.age(pod["metadata"]["deletionTimestamp"]) > _LOST_POD_SECONDS
        return not has_ended(pod) and not is_lost

    def running_pods(self, namespace: str) -> list[Obj]:
        return list(filter(self.may_still_run, self.reader.each(kinds.POD, namespace)))

    def workloads(self, namespace: str = "") -> list[Obj]:
        return [obj for kind in kinds.LONG_RUNNING for obj in self.reader.each(kind, namespace)]

    def is_leaving(self, obj: Obj) -> bool:
        return is_terminating(obj) or namespace_of(obj) in self.dying_namespaces

    @cached_property
    def dying_namespaces(self) -> dict[str, Obj]:
        return {
            name_of(obj): obj for obj in self.reader.each(kinds.NAMESPACE, metadata_only=True) if is_terminating(obj)
        }

    @cached_property
    def _scalable(self) -> list[Obj]:
        return [obj for kind in kinds.CONTROLLERS for obj in self.reader.each(kind)]

    def controllers(self, entry: Entry) -> list[Obj]:
        """The workloads, of any owner, that the catalog recognises as the add-on's controller."""
        return list(filter(entry.is_controller, self._scalable))

    def own_controllers(self, entry: Entry, stack: str) -> list[Obj]:
        marked = (obj for kind in kinds.CONTROLLERS for obj in self.reader.each(kind, labels=f"{STACK_LABEL}={stack}"))
        own = [obj for obj in marked if owned_by(obj, stack) and install_of(obj) == entry.name]
        return list(filter(entry.is_controller, own)) or own  # A renamed image must not make it look absent.

    def of_workload(self, workload: Obj) -> Health:
        ref, judged = Ref.of(workload), (workload,)
        if self.is_leaving(workload):
            return Health(State.ABSENT, f"{ref} is being deleted", judged)
        if replicas(workload) and dig(workload, "status", "readyReplicas"):
            return Health(State.SERVING, f"{ref} is running", judged)
        reason = f"{ref} is scaled to zero"
        if replicas(workload):
            causes = hopeless_reasons(
                self.reader.each(kinds.POD, ref.namespace, labels=as_selector(selector_of(workload)))
            )
            reason = f"{ref} has no ready pod" + (f" ({causes[0]})" if causes else "")
            available = condition(workload, "Available")
            is_long_down = available.get("status") == "False" and self.is_overdue(available.get("lastTransitionTime"))
            if not causes and not is_long_down:
                return Health(State.RESTARTING, reason, judged)
        # Only what can be scaled to zero can be kept from coming back.
        is_given_up = ref.namespace in self.abandoned and ref.kind in _STOPPABLE
        return Health(State.ABSENT if is_given_up else State.STOPPED, reason, judged)

    def of_healthiest(self, workloads: Sequence[Obj]) -> Health:
        absent = Health(State.ABSENT, "its controller is gone")
        best = max(map(self.of_workload, workloads), key=lambda each: (each.state, each.reason), default=absent)
        running = [obj for obj in workloads if Kind.of(obj) in _STOPPABLE and replicas(obj)]
        return Health(best.state, best.reason, tuple(workloads), () if best.state else tuple(running))

    def of_service(self, ref: Ref) -> Health:
        service = self.reader.get(ref)
        if service is None:
            return Health(State.ABSENT, f"{ref} is gone")
        if dig(service, "spec", "externalName") or has_ready_endpoint(self.reader, ref):
            return Health(State.SERVING, f"{ref} has a ready endpoint")
        if not dig(service, "spec", "selector"):
            state = State.ABSENT if ref.namespace in self.abandoned else State.STOPPED
            return Health(state, f"{ref} has no selector and no ready endpoint", (service,))
        if workloads := self._behind(service):
            return self.of_healthiest(workloads)
        pods = tuple(pod for pod in self.running_pods(ref.namespace) if selects(service, pod))
        if not all(map(self.is_leaving, pods)):
            return Health(State.RESTARTING, f"{some(refs(pods), 2)} is not ready", pods)
        return Health(State.ABSENT, f"no workload backs {ref}", to_stop=pods)

    def _behind(self, service: Obj) -> list[Obj]:
        """A ReplicaSet that no Deployment owns is a workload in its own right, as those of Argo Rollouts are."""
        namespace = namespace_of(service)
        sets = self.reader.each(kinds.REPLICA_SET, namespace)
        bare = (obj for obj in sets if all(owner["kind"] != kinds.DEPLOYMENT.name for owner in owners_of(obj)))
        return [obj for obj in (*self.workloads(namespace), *bare) if selects(service, obj)]

    def of_rivals(self, entry: Entry, stack: str, own: Footprint | None = None) -> Health:
        """The health of the add-on's controllers that are not the stack's."""
        return self.of_others(entry, lambda obj: owned_by(obj, stack), own)

    def of_others(
        self, entry: Entry, is_ours: Callable[[Obj], bool] = lambda obj: False, own: Footprint | None = None
    ) -> Health:
        """The health of the healthiest of the add-on's controllers, leaving ours out.

        An image can have any name, so the holder of the add-on's Lease and the backend of its converter count too.
        `own` tells our traces from others' once our workloads are gone.
        """
        recognised = self.of_healthiest([obj for obj in self.controllers(entry) if not is_ours(obj)])
        if recognised.state or not entry.controller.crd_groups:
            return recognised
        leases = [lease for lease in self._leases if _is_lease_of(entry, lease)]
        crds = [crd for crd in self._crds if group_of(crd) in entry.controller.crd_groups and not is_ours(crd)]
        converters = list(self._converters(crds))
        traced = [
            obj
            for obj in self._scalable
            if any(selects(service, obj) for service in converters)
            or any(
                namespace_of(each) in (namespace_of(obj), _SYSTEM) and was_held_by(each, name_of(obj))
                for each in leases
            )
        ]
        others = {Ref.of(obj): obj for obj in (*recognised.workloads, *traced) if not is_ours(obj)}
        health = self.of_healthiest(list(others.values()))
        if health.state:
            return health
        # What is left has no workload: a bare pod, or a process outside the cluster.
        explained = {*health.namespaces, own.namespace if own else ""}
        names = [Ref.from_key(key).name for key in (own.selectors if own else ())]
        for lease in (lease for lease in leases if namespace_of(lease) not in explained):
            if self.is_held(lease) and not any(was_held_by(lease, name) for name in names):
                return Health(State.SERVING, f"{Ref.of(lease)} is held")
            if not holder_of(lease) and (idle := self._idle_beside(lease, is_ours)):
                best = self.of_healthiest(idle)
                return Health(best.state, f"{Ref.of(lease)} was released, and {best.reason}", idle)
        for ref in (Ref.of(service) for service in converters if namespace_of(service) not in explained):
            if (backend := self.of_service(ref)).state:
                return Health(backend.state, f"{ref} converts its objects", backend.workloads)
        return health

    def _idle_beside(self, lease: Obj, is_ours: Callable[[Obj], bool]) -> tuple[Obj, ...]:
        """A controller that ends gracefully takes its name off its Lease, so any of these can be it."""
        near = (obj for obj in self._scalable if namespace_of(obj) == namespace_of(lease) and not is_ours(obj))
        return tuple(obj for obj in near if self.of_workload(obj).state in (State.STOPPED, State.RESTARTING))

    def running_others(self, entry: Entry, stack: str) -> list[Obj]:
        """Other people's workloads that run the add-on's controller, or are meant to."""
        return [obj for obj in self.of_rivals(entry, stack).workloads if replicas(obj) and not is_terminating(obj)]

    @cached_property
    def _leases(self) -> list[Obj]:
        return list(self.reader.each(kinds.LEASE))

    @cached_property
    def _crds(self) -> list[Obj]:
        return list(self.reader.each(kinds.CRD, metadata_only=True))

    def _converters(self, crds: Sequence[Obj]) -> Iterator[Obj]:
        whole = filter(None, (without_schemas(self.reader, crd) for crd in crds))
        return filter(None, map(self.reader.get, sorted(set(filter(None, map(converter_of, whole))))))

    def holding_pod(self, lease: Obj) -> Obj | None:
        pods = self.running_pods(namespace_of(lease)) if holder_of(lease) else ()
        return next((pod for pod in pods if name_of(pod) == holder_of(lease)), None)

    def is_held(self, lease: Obj) -> bool:
        """A holder outside the cluster shows only by its renewals."""
        spec, pod = lease.get("spec", {}), self.holding_pod(lease)
        if pod:
            return not self.is_leaving(pod)
        is_renewed = spec.get("renewTime") and self.age(spec["renewTime"]) < spec.get("leaseDurationSeconds", 0)
        return bool(holder_of(lease) and is_renewed)


def _is_lease_of(entry: Entry, lease: Obj) -> bool:
    there = Footprint(install=entry.name, namespace=namespace_of(lease))
    return any(rule.covers(lease, there) for rule in entry.teardown.runtime_objects)


def holder_of(lease: Obj) -> str:
    """A holder's identity is its pod's name, often with a suffix."""
    return str(dig(lease, "spec", "holderIdentity", default="")).partition("_")[0]


def was_held_by(lease: Obj, workload: str) -> bool:
    """Kubernetes names a pod after its workload, cut to 58 characters, with one or two generated parts."""
    return bool(
        re.fullmatch(re.escape(f"{workload}-"[:58]) + r"[a-z0-9]+(-[a-z0-9]+)?(-external-.*)?", holder_of(lease))
    )
