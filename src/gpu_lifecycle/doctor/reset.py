"""Removing an install that no stack owns, by the steps, checks and backups of a destroy."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpu_lifecycle.backup.files import backup_obstacles, run_folder, write_backup
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.claims import ClaimingCluster
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.doctor.traits import catalog_of
from gpu_lifecycle.doctor.unmanaged import UnmanagedInstall
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, apply_waivers
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of
from gpu_lifecycle.model.ownership import install_of, is_kept
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.workloads import backends
from gpu_lifecycle.teardown.assessment import Scope, assess
from gpu_lifecycle.teardown.controllers import await_pods_gone, reap_registrations, scale_to_zero
from gpu_lifecycle.teardown.delete import reap
from gpu_lifecycle.teardown.drain import drain_install, open_gate
from gpu_lifecycle.teardown.inventory import take_inventory
from gpu_lifecycle.teardown.namespaces import restore_borrowed_namespaces
from gpu_lifecycle.teardown.order import Stage, stage_of
from gpu_lifecycle.teardown.products import forget_product, note_products_of_left_hooks, noted_products
from gpu_lifecycle.teardown.reap import reap_by_products, reap_ghosts, reap_install, reap_products
from gpu_lifecycle.teardown.resources import remove_own
from gpu_lifecycle.teardown.safety import permit_leftover, removal_findings
from gpu_lifecycle.teardown.sweep import sweep

_WHY = "its install is being removed"
# What a destroy advises needs a stack.
_FIXES = {
    "user-objects-at-risk": "Ask their owners to delete them or, for `reset`, pass --keep-crds.",
    "no-backup": "Pass --backup-dir with a directory that will be kept.",
}


def stackless(findings: Sequence[Finding]) -> list[Finding]:
    return [
        replace(each, summary=each.summary.replace("this stack", "the install"), fix=_FIXES.get(each.id, each.fix))
        for each in findings
    ]


def _claiming(session: Session, unmanaged: UnmanagedInstall) -> Session:
    """A lost stack's objects have their markers, and need no claim."""
    cluster = (
        ClaimingCluster(session.cluster, session.stack, unmanaged.owners) if unmanaged.namespace else session.cluster
    )
    catalog = catalog_of(session.cluster, unmanaged)
    return replace(session, cluster=cluster, is_leaving=lambda install: True, catalog=catalog)


def obstacles(session: Session, unmanaged: UnmanagedInstall) -> list[Finding]:
    """Reads only."""
    found = removal_findings(assess(_claiming(session, unmanaged), Scope.of_stack(unmanaged.kind_keys)))
    return apply_waivers(stackless([*unmanaged.findings, *found, *backup_obstacles(session.target)]), session.waivers)


def outline(unmanaged: UnmanagedInstall) -> list[str]:
    steps = ["back up every object below"]
    for install in unmanaged.installs:
        workloads = [name_of(obj) for obj in unmanaged.of(install) if Kind.of(obj) in kinds.WORKLOADS]
        after = ", and what it created in the cluster and on the nodes" if unmanaged.is_total else ""
        stop = f"stop {some(workloads)}; " if workloads else ""
        steps.append(f"{install}: delete its custom resources; {stop}remove its webhooks and APIServices{after}")
    if crds := [crd for crd in kinds.CRD.among(unmanaged.objects) if not is_kept(crd)]:
        steps.append(f"delete {count(len(crds), 'CRD')}: {some(map(name_of, crds))}")
    namespaces = kinds.NAMESPACE.among(unmanaged.objects)
    records = count(len(unmanaged.records), "Helm record" if unmanaged.namespace else "Lease")
    steps.append(f"delete the other objects, and {records}")
    return steps + [f"delete {Ref.of(obj)}, unless it contains anything else" for obj in namespaces]


def reset_install(session: Session, unmanaged: UnmanagedInstall, timeout: float) -> None:
    session = _claiming(session, unmanaged)
    cluster = session.cluster
    hidden = take_inventory(cluster, session.stack, unmanaged.kind_keys).hidden
    wanted = [Ref.of(obj) for obj in (*unmanaged.objects, *unmanaged.records) if Kind.of(obj) not in hidden]
    write_backup(
        session.target,
        run_folder(session.target),
        unmanaged.namespace or "stack",
        list(filter(None, concurrently(cluster.get, wanted))),
    )

    def remove(is_due: Callable[[Kind], bool]) -> None:
        sweep(session, unmanaged.kind_keys, lambda obj: is_due(Kind.of(obj)), timeout, _WHY)

    open_gate(session, Scope.of_stack(unmanaged.kind_keys), timeout)
    drain_install(
        session, "", Scope(unmanaged.kind_keys, lambda obj: Kind.of(obj) == kinds.CRD and not install_of(obj)), timeout
    )
    for install in unmanaged.installs:
        _stop_install(session, unmanaged, install, timeout)
    remove(lambda kind: stage_of(kind).rank < Stage.WORKLOADS.rank)
    reap_by_products(session, _by_products(session, unmanaged))
    _stop_workloads(session, unmanaged.of(""), timeout)
    # The stopped controllers and the records are held back, as they tell a second run whose the rest is.
    remove(lambda kind: kind not in (*kinds.CONTROLLERS, kinds.NAMESPACE))
    remove(lambda kind: kind != kinds.NAMESPACE)
    _reap_or_forget_products(session, unmanaged, timeout)
    reap_ghosts(session, map(Ref.of, kinds.CLUSTER_ROLE.among(unmanaged.objects)))
    if not unmanaged.namespace:
        restore_borrowed_namespaces(session)
    for record in unmanaged.records:
        reap(cluster, permit_leftover(record, "its release is gone" if unmanaged.namespace else "its stack is gone"))
    remove(lambda kind: True)


def _reap_or_forget_products(session: Session, unmanaged: UnmanagedInstall, timeout: float) -> None:
    """An uninstall deletes only what the user was shown, so what its controller made just loses the mark."""
    for install in (name for name in unmanaged.installs if session.catalog[name].traits):
        if unmanaged.is_total:
            reap_products(session, install, timeout)
        else:
            for obj in noted_products(session, install):
                forget_product(session, obj)


def _by_products(session: Session, unmanaged: UnmanagedInstall) -> list[str]:
    own = set(map(Ref.of, unmanaged.objects))
    sources = [entry.teardown.by_product.source for entry in CATALOG.values() if entry.teardown.by_product]
    secrets = session.cluster.each(kinds.SECRET, unmanaged.namespace, metadata_only=True)
    return [Ref.of(secret).key for secret in secrets if any(source(secret) in own for source in sources)]


def _stop_install(session: Session, unmanaged: UnmanagedInstall, install: str, timeout: float) -> None:
    own = unmanaged.of(install)
    footprint = Footprint.of(install, unmanaged.namespace_of(install), own)
    # A controller can register a Service that is gone.
    called = {service.key for obj in own if Kind.of(obj) in kinds.REGISTRATIONS for service in backends(obj) if service}
    footprint = footprint.model_copy(update={"services": sorted({*footprint.services, *called})})
    if session.catalog[install].traits:
        note_products_of_left_hooks(session, install)
    drain_install(session, install, Scope.of_install(install, unmanaged.kind_keys), timeout)
    if not CATALOG[install].controller.reregistered:
        reap_registrations(session, footprint, _WHY)
    _stop_workloads(session, own, timeout)
    if unmanaged.is_total:
        reap_install(session, footprint, {}, timeout)
    else:
        await_pods_gone(session, footprint.selectors, timeout)
        reap_registrations(session, footprint, _WHY)


def _stop_workloads(session: Session, objects: Sequence[Obj], timeout: float) -> None:
    for workload in (obj for obj in objects if Kind.of(obj) in kinds.WORKLOADS):
        if Kind.of(workload) in kinds.CONTROLLERS:
            scale_to_zero(session, workload, _WHY)
        else:
            remove_own(session, [Ref.of(workload)], timeout, _WHY)
