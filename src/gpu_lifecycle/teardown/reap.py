"""Removing what a controller made at run time, once its pods are gone and cannot make it again."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import CleanupPolicy, Entry
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import DeadlineError
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, namespace_of, owners_of, refs
from gpu_lifecycle.model.ownership import is_aggregation_ghost
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.teardown.assessment import Scope
from gpu_lifecycle.teardown.controllers import await_pods_gone, reap_registrations
from gpu_lifecycle.teardown.delete import await_gone, reap, remaining
from gpu_lifecycle.teardown.drain import drain_of, release_own
from gpu_lifecycle.teardown.finalizers import strip
from gpu_lifecycle.teardown.garbage import await_collected
from gpu_lifecycle.teardown.inventory import is_owner_gone, take_inventory
from gpu_lifecycle.teardown.liveness import Health, Liveness, State
from gpu_lifecycle.teardown.nodes import Baseline, clear_nodes
from gpu_lifecycle.teardown.originals import Originals, put_back
from gpu_lifecycle.teardown.products import (
    note_products,
    note_products_of_left_hooks,
    settle_products,
    unproven_products,
)
from gpu_lifecycle.teardown.resources import remove_crds
from gpu_lifecycle.teardown.safety import permit_leftover, permit_runtime_objects, permit_strip

# Another add-on's controller releases in a moment what it is willing to release at all.
_RELEASE_SECONDS = 20
_CONFIGURATION = (kinds.SECRET, kinds.CONFIG_MAP, *kinds.RBAC)


def reap_install(
    session: Session,
    footprint: Footprint,
    baseline: Baseline,
    timeout: float,
    former_namespaces: Collection[str] = (),
    originals: Originals | None = None,
) -> None:
    entry = session.catalog[footprint.install]
    await_pods_gone(session, footprint.selectors, timeout)
    note_products(session, footprint)
    reap_registrations(session, footprint, "its backend is gone")
    others = (
        Liveness(session.cluster).of_rivals(entry, session.stack, footprint)
        if entry.controller.crd_groups
        else Health(State.ABSENT)
    )
    if not others.state:
        put_back(session.cluster, entry, originals or {}, {footprint.namespace, *former_namespaces}, timeout)
    heirs = others.workloads if others.state else _reap_operands(session, entry, footprint.namespace, timeout)
    for namespace in sorted({footprint.namespace, *former_namespaces} - set(map(namespace_of, heirs))):
        _reap_runtime_objects(
            session, footprint.model_copy(update={"namespace": namespace}), CleanupPolicy.LOCAL, timeout
        )
    if heirs or others.state:
        cause = (
            f"Something outside this stack relies on them: {others.reason if others.state else 'its operands remain'}."
        )
        _warn(
            session,
            entry,
            f"{entry.name}'s labels and other marks on nodes and pods are kept",
            cause,
            "Nothing, unless you want to remove that too.",
            heirs,
        )
        if not others.state:  # No operator is left that would lift them.
            clear_nodes(session.cluster, entry, baseline, timeout, cordons_only=True)
        return
    _reap_runtime_objects(session, footprint, CleanupPolicy.ANYWHERE, timeout)
    if entry.registers_crds:
        for crd in remove_crds(session, entry.name, Scope((), lambda obj: False, entry.name.__eq__), timeout):
            announce("reap", crd, f"{entry.name} registered it")
    _clear_namespaces(session, entry)
    _release_pods(session, entry, others, timeout)
    session.judge(entry.teardown.aftermath(session.cluster))
    clear_nodes(session.cluster, entry, baseline, timeout)
    if entry.traits:
        release_own(session, entry.name, _CONFIGURATION, timeout)
        session.judge(unproven_products(session, footprint))


def reap_by_products(session: Session, keys: Iterable[str]) -> None:
    """Delete what another add-on made for resources of a chart, once those are gone."""
    for obj in session.cluster.lookup(map(Ref.from_key, keys)).values():
        for entry in CATALOG.values():
            source = entry.teardown.by_product.source(obj) if entry.teardown.by_product else None
            if source and not session.cluster.get(source, metadata_only=True):
                reap(session.cluster, permit_leftover(obj, f"{entry.name} created it for {source}, which is gone"))


def reap_products(session: Session, install: str, timeout: float) -> None:
    """Delete the Secrets, ConfigMaps and Leases that an install's hooks and controllers were seen to make."""
    note_products_of_left_hooks(session, install)
    permit = settle_products(session, install)
    reap(session.cluster, permit)
    if held := [obj for obj in permit.objects if any(map(session.catalog[install].finalizes, finalizers_of(obj)))]:
        drain_of(session, install, take_inventory(session.cluster, session.stack, ()), timeout).delete(permit, held)


def reap_ghosts(session: Session, roles: Iterable[Ref]) -> None:
    """Delete those of the stack's ClusterRoles that Kubernetes' aggregation has written again."""
    for role in filter(is_aggregation_ghost, session.cluster.lookup(roles).values()):
        reap(session.cluster, permit_leftover(role, "Kubernetes recreated it after it was deleted"))


def _clear_namespaces(session: Session, entry: Entry) -> None:
    for label in sorted(entry.teardown.namespace_labels):
        for obj in session.cluster.each(kinds.NAMESPACE, labels=label, metadata_only=True):
            if session.cluster.patch(obj, {"metadata": {"labels": {label: None}}}):
                announce("reap", obj, f"labels {label}")


def _warn(session: Session, entry: Entry, summary: str, cause: str, fix: str, objects: Iterable[Obj]) -> None:
    session.judge([Finding("left-to-others", summary, cause, fix, refs(objects), entry.name, Severity.WARNING)])


def _reap_runtime_objects(session: Session, footprint: Footprint, cleanup: CleanupPolicy, timeout: float) -> None:
    entry, cluster = CATALOG[footprint.install], session.cluster
    namespace = footprint.namespace if cleanup is CleanupPolicy.LOCAL else ""
    runtime_kinds = dict.fromkeys(rule.kind for rule in entry.teardown.runtime_objects if rule.cleanup is cleanup)
    listed = [obj for kind in runtime_kinds for obj in cluster.each(kind, namespace, metadata_only=True)]

    def needs_drain(obj: Obj) -> bool:
        return Kind.of(obj).group in entry.controller.crd_groups or any(map(entry.finalizes, finalizers_of(obj)))

    for is_drained, batch in groupby(listed, needs_drain):
        permit = permit_runtime_objects(footprint, cleanup, batch)
        if permit.objects and is_drained:
            drain_of(session, entry.name, take_inventory(cluster, session.stack, ()), timeout).delete(
                permit, permit.objects
            )
        elif permit.objects:
            reap(cluster, permit)
            _await_release(session, entry, permit.objects)


def _await_release(session: Session, entry: Entry, objects: Sequence[Obj]) -> None:
    try:
        await_gone(session.cluster, objects, _RELEASE_SECONDS)
    except DeadlineError:
        held = remaining(session.cluster, objects)
        summary = f"The deletion of {count(len(held), 'object')} that {entry.name} created is waiting on a finalizer"
        cause = "The finalizer belongs to another add-on. Its controller is down, or workloads still use the objects."
        _warn(
            session,
            entry,
            summary,
            cause,
            "Nothing. The deletion finishes when that controller removes its finalizer, or when its add-on is removed.",
            held,
        )


def _reap_operands(session: Session, entry: Entry, namespace: str, timeout: float) -> list[Obj]:
    """Delete the operands whose owner is gone, and return the DaemonSets whose owner stays.

    The garbage collector never gets to them if the CRD goes first.
    """
    cluster, surviving = session.cluster, []
    for obj in (obj for kind in entry.operands.kinds for obj in cluster.each(kind, namespace, metadata_only=True)):
        if entry.owns(obj):
            if all(is_owner_gone(cluster, obj, owner) for owner in owners_of(obj)):
                reap(cluster, permit_leftover(obj, f"its {owners_of(obj)[0]['kind']} is gone"))
            else:
                surviving.append(obj)

    def orphans() -> list[Obj]:
        pods = (pod for pod in Liveness(cluster).running_pods(namespace) if owners_of(pod))
        agents = [pod for pod in pods if owners_of(pod)[0]["kind"] == kinds.DAEMON_SET.name]
        by_owner = {owners_of(pod)[0]["uid"]: pod for pod in agents}
        gone = {uid for uid, pod in by_owner.items() if is_owner_gone(cluster, pod, owners_of(pod)[0])}
        return [pod for pod in agents if owners_of(pod)[0]["uid"] in gone]

    if entry.operands.kinds:
        await_collected(cluster, f"{entry.name}'s operands to terminate", orphans, timeout)
    return kinds.DAEMON_SET.among(surviving)


def _release_pods(session: Session, entry: Entry, others: Health, timeout: float) -> None:
    cluster, names = session.cluster, entry.teardown.pod_finalizers

    def held() -> str:
        pods = (pod for pod in cluster.each(kinds.POD, metadata_only=True) if names.intersection(finalizers_of(pod)))
        permit = permit_strip(entry.name, pods, Liveness(cluster).own_controllers(entry, session.stack), others)
        return some(refs(pod for pod in permit.objects if not strip(cluster, permit, pod, names)))

    if names:
        wait_until("pods to be released", held, timeout)
