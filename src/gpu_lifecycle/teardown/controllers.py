"""Stopping a controller for a teardown, and starting it again if the teardown is called off."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, name_of, owners_of
from gpu_lifecycle.model.ownership import STOPPED_REPLICAS, owned_by
from gpu_lifecycle.model.progress import announce
from gpu_lifecycle.model.workloads import as_selector, replicas, selector_of
from gpu_lifecycle.teardown.delete import reap
from gpu_lifecycle.teardown.garbage import await_collected
from gpu_lifecycle.teardown.liveness import Liveness
from gpu_lifecycle.teardown.safety import permit_registrations

_MANAGER = "gpu-lifecycle-teardown"


def reap_registrations(session: Session, footprint: Footprint, why: str) -> None:
    """Delete the webhook configurations and APIServices that have lost, or are about to lose, an install's backend."""
    for kind in kinds.REGISTRATIONS:
        reap(session.cluster, permit_registrations(session.stack, footprint, session.cluster.each(kind), why))


def scale_to_zero(session: Session, controller: Obj, why: str) -> None:
    live = session.cluster.get(Ref.of(controller))
    if live and replicas(live) and owned_by(live, session.stack):
        stop(session, live, why)


def stop(session: Session, live: Obj, why: str, *, unchanged: bool = False) -> bool:
    changes = {"metadata": {"annotations": {STOPPED_REPLICAS: str(replicas(live))}}, "spec": {"replicas": 0}}
    if stopped := bool(session.cluster.patch(live, changes, unchanged=unchanged, manager=_MANAGER)):
        announce("stop", live, why)
    return stopped


def stopped_controllers(session: Session, keys: Iterable[str]) -> list[Obj]:
    live = session.cluster.lookup(map(Ref.from_key, keys)).values()
    return [obj for obj in live if STOPPED_REPLICAS in annotations_of(obj) and owned_by(obj, session.stack)]


def resume(session: Session, controller: Obj) -> None:
    wanted = int(annotations_of(controller)[STOPPED_REPLICAS])
    scaled = session.cluster.patch(controller, {"spec": {"replicas": wanted}}, manager=_MANAGER)
    if scaled:
        # Give the field up, or the next apply that changes it would conflict.
        managers = [entry for entry in scaled["metadata"]["managedFields"] if entry["manager"] != _MANAGER]
        metadata = {"annotations": {STOPPED_REPLICAS: None}, "managedFields": managers}
        session.cluster.patch(scaled, {"metadata": metadata}, manager=_MANAGER)
        announce("resume", controller, "an earlier teardown had scaled it to zero")


@contextmanager
def paused(session: Session, controllers: Sequence[Obj], why: str, timeout: float) -> Iterator[None]:
    """Keep controllers that stay from running meanwhile. After a kill, the next `up` resumes them."""
    try:
        for controller in controllers:
            scale_to_zero(session, controller, why)
        await_pods_gone(session, {Ref.of(obj).key: selector_of(obj) for obj in controllers}, timeout)
        yield
    finally:
        for controller in stopped_controllers(session, (Ref.of(obj).key for obj in controllers if replicas(obj))):
            resume(session, controller)


def await_pods_gone(session: Session, selectors: Mapping[str, dict[str, str]], timeout: float) -> None:
    """Wait for the pods of some workloads to end. `selectors` maps each workload's key to its selector."""

    def running() -> list[Obj]:
        pods = [
            pod
            for workload, selector in ((Ref.from_key(key), selector) for key, selector in selectors.items())
            for pod in session.cluster.each(kinds.POD, workload.namespace, labels=as_selector(selector))
            # Long names are cut before the random suffix is added.
            if name_of(pod).startswith(f"{workload.name}-"[:58]) and owners_of(pod)
        ]
        return list(filter(Liveness(session.cluster).may_still_run, pods))

    await_collected(session.cluster, "pods to terminate", running, timeout)
