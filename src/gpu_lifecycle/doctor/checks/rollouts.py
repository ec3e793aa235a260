"""Controllers that cannot start: an old pod holds their Lease, or they were stopped on purpose."""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Action, Problem, Remedy
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, dig, namespace_of, owners_of, refs, uid_of
from gpu_lifecycle.model.ownership import STOPPED_REPLICAS
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import hopeless_reasons, outdated_replicas, replicas


def stale_replica_sets(diagnosis: Diagnosis) -> Iterator[Problem]:
    for entry in CATALOG.values():
        for deployment in (
            kinds.DEPLOYMENT.among(diagnosis.controllers(entry)) if entry.controller.install_lease else ()
        ):
            if outdated_replicas(deployment) > 0:
                yield from _stale(diagnosis, entry, deployment)


def stopped_controllers(diagnosis: Diagnosis) -> Iterator[Problem]:
    for obj in diagnosis.workloads():
        before = annotations_of(obj).get(STOPPED_REPLICAS, "")
        if before.isdecimal() and not replicas(obj) and not diagnosis.is_leaving(obj):
            ref = Ref.of(obj)
            scale = f"kubectl -n {ref.namespace} scale {ref.kind.name.lower()}/{ref.name} --replicas={before}"
            finding = Finding(
                "stopped-controller",
                f"{ref} was stopped by a repair or a teardown",
                cause="If it had kept running, it would have undone or interfered with that run's changes.",
                fix=f"To keep it, restore the objects that it needs and run `{scale}` (for a stack, run `up`). "
                "Otherwise finish the removal with `reset` or `destroy`.",
                objects=(ref,),
                severity=Severity.WARNING,
            )
            yield Problem(finding, namespaces=frozenset({ref.namespace}))


def replica_sets(reader: Reader, namespace: str, deployment_uid: str) -> list[Obj]:
    """The newest last."""
    own = [obj for obj in reader.each(kinds.REPLICA_SET, namespace) if _is_child(obj, deployment_uid)]
    return sorted(own, key=lambda obj: int(annotations_of(obj).get("deployment.kubernetes.io/revision", 0)))


def _is_child(obj: Obj, uid: str) -> bool:
    return any(owner["uid"] == uid for owner in owners_of(obj))


def _stale(diagnosis: Diagnosis, entry: Entry, deployment: Obj) -> Iterator[Problem]:
    namespace = namespace_of(deployment)
    lease = diagnosis.snapshot.get(kinds.LEASE.named(entry.controller.install_lease, namespace))
    holder = diagnosis.holding_pod(lease) if lease else None
    sets = replica_sets(diagnosis.snapshot, namespace, uid_of(deployment))
    old = next((obj for obj in sets[:-1] if holder and _is_child(holder, uid_of(obj))), None)
    if not lease or not holder or not old or dig(sets[-1], "status", "readyReplicas"):
        return
    waiting = [pod for pod in diagnosis.snapshot.each(kinds.POD, namespace) if _is_child(pod, uid_of(sets[-1]))]
    reasons = hopeless_reasons(waiting)
    # A new pod that cannot even be pulled is not held up by the Lease, and the old one is all that serves.
    if reasons != ["CrashLoopBackOff"] and (
        reasons or not diagnosis.is_overdue(sets[-1]["metadata"]["creationTimestamp"])
    ):
        return
    finding = Finding(
        "stale-replicaset",
        f"An old pod of {Ref.of(deployment)} keeps the new one from starting",
        cause="The old pod stays until the new one is ready, and the new one cannot become ready without the Lease "
        "that the old pod holds.",
        fix="Delete the old ReplicaSet, and check that the new one becomes ready. Never roll back: that can delete "
        "CRDs.",
        objects=refs([old, lease, holder, *waiting]),
        addon=entry.name,
    )
    chain = (
        f"the new {Ref.of(sets[-1])} is {reasons[0] if reasons else 'not ready'}",
        f"it needs {Ref.of(lease)}",
        f"{Ref.of(holder)} of the old {Ref.of(old)} holds that Lease",
    )
    yield Problem(
        finding, chain, (Remedy(Action.RETIRE, old, f"its pod holds {Ref.of(lease)}", frozenset({namespace})),)
    )
