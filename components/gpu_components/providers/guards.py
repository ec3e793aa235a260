"""Guards own no object of a chart. Their place in the graph says when they run, which is mostly on delete.

Being deleted does not tell a guard that a teardown is under way. It acts only if `RUN` proves that.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace

from pulumi import dynamic

from gpu_components.providers.base import Props, Provider, run_of, session_of
from gpu_components.providers.run import RUN, Update
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install import lease
from gpu_lifecycle.install.address import address_findings
from gpu_lifecycle.install.adoption import adopt, adoptable
from gpu_lifecycle.install.drift import restore
from gpu_lifecycle.install.planned_pods import require_admission
from gpu_lifecycle.install.readiness import ReadinessWait, missing_objects
from gpu_lifecycle.install.rollouts import make_way, missing_webhooks, reap_dropped_registrations, register_idle
from gpu_lifecycle.install.storage import trim_stored_versions
from gpu_lifecycle.install.unfinished import Finished, Unfinished, clear_the_way, skipped_updates
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.model.ownership import install_of, owned_by
from gpu_lifecycle.model.packing import pack, unpack
from gpu_lifecycle.model.releases import Release
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.plan.installs import is_deleted_by_name
from gpu_lifecycle.teardown.assessment import Scope, assess
from gpu_lifecycle.teardown.controllers import resume, stopped_controllers
from gpu_lifecycle.teardown.drain import drain_install, open_gate
from gpu_lifecycle.teardown.gate import gate_findings
from gpu_lifecycle.teardown.inventory import take_inventory
from gpu_lifecycle.teardown.namespaces import restore_borrowed_namespaces
from gpu_lifecycle.teardown.nodes import take_baseline
from gpu_lifecycle.teardown.originals import Originals, note_originals
from gpu_lifecycle.teardown.products import note_products
from gpu_lifecycle.teardown.reap import reap_by_products, reap_ghosts, reap_install, reap_products
from gpu_lifecycle.teardown.sweep import sweep, sweep_running

_SWEEP_SECONDS = 600
_draining: dict[tuple[ClusterTarget, str], threading.Lock] = {}


def closing(session: Session, install: str) -> Session | None:
    """The session in which to clean up after an install, or with "" after the stack. None if that stays.

    In a partial run the proof is that Pulumi has deleted the workloads, which all depend on the guard that asks.
    """
    if session.is_leaving(install):
        return session
    return None if _has_workloads(session, install) else replace(session, is_leaving=lambda name: install in ("", name))


def _has_workloads(session: Session, install: str) -> bool:
    own = take_inventory(session.cluster, session.stack, (), crds=()).objects
    return any(Kind.of(obj) in kinds.LONG_RUNNING and install in ("", install_of(obj)) for obj in own)


def close_stack(session: Session, props: Props, *, has_objects: bool) -> None:
    """Remove whatever still bears the stack's markers, and then give up its Lease."""
    if lease.owns_markers(session, props.get("stateId"), has_objects) and (leaving := closing(session, "")):
        sweep(leaving, props["kinds"], lambda obj: True, _SWEEP_SECONDS)
        reap_ghosts(leaving, map(Ref.from_key, props.get("aggregatedRoles", ())))
        restore_borrowed_namespaces(leaving)
        lease.release(session, props.get("stateId"))


class StackLeaseProvider(Provider):
    """Holds the Lease that makes the stack's markers this state's. It comes before every object, and goes after."""

    def apply(self, session: Session, props: Props, olds: Props) -> None:
        update = RUN.of(session).update
        lease.acquire(session, props["stateId"], from_lost_state=bool(update and update.is_takeover))
        lease.record_history(session, props.get("history", ""))

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        return not lease.is_as_planned(session, str(props["stateId"]), props.get("history", ""))

    def remove(self, session: Session, props: Props) -> None:
        if RUN.of(session).update:  # The last add-on was dropped. In a destroy, Preflight comes next and does this.
            close_stack(session, props, has_objects=True)


class ResidueCheckProvider(Provider):
    """Created first of its install, so it adopts. Deleted last, it removes what came back or never reached state."""

    goes_by_markers = True

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        if adopting := props.get("adopting"):
            adopt(session, props["install"], _releases(adopting), adopting["objects"])
        clear_the_way(session, _in_the_way(session, props["install"]), props["timeout"])
        # A chart that drops a Certificate leaves its Secret behind.
        by_products = sorted({*olds.get("allByProducts", []), *props["byProducts"]})
        return {"allByProducts": by_products, **({"hasProducts": True} if olds.get("hasProducts") else {})}

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        adopting = props.get("adopting")
        return bool(
            _in_the_way(session, props["install"])
            or (adopting and adoptable(session, _releases(adopting), adopting["objects"]))
        )

    def remove(self, session: Session, props: Props) -> None:
        if leaving := closing(session, props["install"]):
            if props.get("hasProducts"):
                reap_products(leaving, props["install"], props["timeout"])
                lease.owe_hooks(leaving, props["install"], "")
            sweep(leaving, props["kinds"], lambda obj: install_of(obj) == props["install"], props["timeout"])
            reap_ghosts(leaving, map(Ref.from_key, props["aggregatedRoles"]))
            reap_by_products(leaving, props["allByProducts"])


def _in_the_way(session: Session, install: str) -> list[Ref]:
    update = RUN.of(session).whole_update
    return [ref for ref, owner in update.in_the_way.items() if owner == install] if update else []


def _releases(adopting: Props) -> list[Release]:
    return [Release(*release) for release in adopting["releases"]]


class WebhookReaperProvider(Provider):
    """Created before the controller starts and deleted after it, to remove what it made at run time."""

    goes_by_markers = True

    def subject(self, props: Props) -> str:
        return str(props["footprint"]["install"])

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        footprint = Footprint.model_validate(props["footprint"])
        run = RUN.of(session)
        if update := run.whole_update:
            own = [obj for obj in update.pod_makers if install_of(obj) == footprint.install]
            require_admission(session, own, footprint.namespace)
            if olds:
                reap_dropped_registrations(session, footprint.install, update.wanted)
        restore(session, _to_restore(session, footprint.install))
        for controller in stopped_controllers(session, footprint.selectors):
            resume(session, controller)
        if not RUN.is_partial:
            make_way(session, footprint, props["recreating"], props["timeout"])
        for idle in () if RUN.is_partial else missing_webhooks(session, props.get("idleWebhooks", ())):
            register_idle(session, idle)
        # What an adopted add-on put on the nodes earlier is its own too.
        is_adopted = props["adopt"] or (run.update and run.update.is_takeover and not olds)
        entry = CATALOG[footprint.install]
        originals = note_originals(session.cluster, entry, footprint.namespace, _originals(olds))
        return {
            "baseline": pack({}) if is_adopted else olds.get("baseline") or pack(take_baseline(session.cluster, entry)),
            **({"originals": pack(originals)} if originals else {}),
            "namespaces": sorted({*olds.get("namespaces", []), footprint.namespace}),
            **({"partial": True} if RUN.is_partial else {}),  # So that the next whole run makes way.
        }

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        stopped = stopped_controllers(session, props["footprint"]["selectors"])
        missing = missing_webhooks(session, props.get("idleWebhooks", ()))
        return bool(stopped or missing or _to_restore(session, self.subject(props)))

    def holds_on_new_cluster(self, session: Session, props: Props) -> bool:
        """A cluster that was restored from a backup has the workloads already, and what they wrote."""
        return _has_workloads(session, self.subject(props))

    def remove(self, session: Session, props: Props) -> None:
        footprint = Footprint.model_validate(props["footprint"])
        if leaving := closing(session, footprint.install):
            sweep_running(leaving, footprint.install, props["timeout"])
            reap_install(
                leaving, footprint, unpack(props["baseline"]), props["timeout"], props["namespaces"], _originals(props)
            )


def _to_restore(session: Session, install: str) -> list[Obj]:
    return [] if RUN.is_partial else [obj for obj in RUN.of(session).restoring.plain if install_of(obj) == install]


def _originals(props: Props) -> Originals:
    return unpack(props["originals"]) if "originals" in props else {}


def _check_install(session: Session, props: Props) -> None:
    """Make the refusals of an install's removal, unless it is known to stay. The gate may have left state."""
    update = RUN.of(session).update
    if not (update and props["install"] in update.installs):
        scope = Scope.of_install(props["install"], props["kinds"], props.get("inventory", ()))
        session.judge(lease.namesake_findings(session, props.get("stateId")))
        session.judge(gate_findings(session, assess(session, scope)))


def drain_once(session: Session, install: str, kind_keys: Sequence[str], keys: Sequence[str], timeout: float) -> None:
    """Drain an install that is leaving. Where its FinalizerDrain is not in state, its first custom resource asks."""
    drained = RUN.of(session).drained
    with _draining.setdefault((session.target, install), threading.Lock()):
        if session.is_leaving(install) and install not in drained:
            drain_install(session, install, Scope.of_install(install, kind_keys, keys), timeout)
            drained.add(install)


class InUseCheckProvider(Provider):
    """Makes the drain's refusals if the drain is not in state, as after an `up` that failed among the workloads."""

    refuses = True

    def remove(self, session: Session, props: Props) -> None:
        if props["install"] not in RUN.of(session).drained:
            _check_install(session, props)


class FinalizerDrainProvider(Provider):
    """Deleted first of its install, to empty its CRDs while the controller and its webhooks still stand."""

    refuses = True

    def remove(self, session: Session, props: Props) -> None:
        if session.is_leaving(props["install"]):
            session.judge(lease.namesake_findings(session, props.get("stateId")))
            drain_once(session, props["install"], props["kinds"], props["inventory"], props["timeout"])
        else:
            _check_install(session, props)


class TeardownGateProvider(Provider):
    """Deleted very first, to make the removal checks of all installs. A refused destroy then deletes nothing."""

    refuses = True

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        """A dropped add-on is removed after this, and a destroy may have to finish that."""
        run = RUN.of(session)
        dropped = {
            name: traits for name, traits in run.traits.items() if run.update and name not in run.update.installs
        }
        return {"formerTraits": dropped} if dropped else {}

    def remove(self, session: Session, props: Props) -> None:
        session.judge(address_findings(session.cluster, props["address"]))
        session.judge(lease.namesake_findings(session, props.get("stateId")) if props["inventory"] else ())
        # Preflight has checked an update already.
        if RUN.of(session).update or not lease.owns_markers(session, props.get("stateId"), bool(props["inventory"])):
            return
        scope = Scope.of_stack(props["kinds"], props["inventory"])
        if RUN.is_partial:
            # Pulumi does not say which resources it will delete, so it could be any of them.
            session.judge(gate_findings(session, assess(session, scope)))
        else:
            open_gate(session, scope, props["timeout"])


class ReadinessProvider(Provider):
    """Created last, to wait until every install works. `revision` changes with any object, so each change counts."""

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        update = RUN.of(session).update
        unfinished = _unfinished(update, olds)
        unfinished.set_back(session)
        session.judge(missing_objects(session.cluster, _plain_keys(props)))
        for install in props["installs"]:
            inventory = list(map(Ref.from_key, install["inventory"]))
            _await_ready(session, install["name"], inventory, install["timeout"])
            if session.catalog[install["name"]].traits:
                own = take_inventory(session.cluster, session.stack, [kinds.SERVICE.key], crds=())
                note_products(session, own.footprint(install["name"]))
            _migrate_storage(session, install["name"], install["convertible"], install["timeout"])
        unfinished.sweep(session, max((each["timeout"] for each in props["installs"]), default=0))
        return {"rotations": _rotations(update, olds), "skipped": skipped_updates(session, unpack(props["digests"]))}

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        update = run_of(olds).update
        if warnings := list(_unfinished(update, olds).warnings()):
            session_of(olds).judge(warnings)
            return dynamic.DiffResult(changes=True)
        if olds.get("skipped") or _rotations(update, olds) != olds.get("rotations", {}):
            return dynamic.DiffResult(changes=True)
        return super().diff(_id, olds, news)

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        return bool(RUN.of(session).restoring.keys or missing_objects(session.cluster, _plain_keys(props)))


class AnchorProvider(dynamic.ResourceProvider):
    """Does nothing. It is declared at once and follows all that is declared later, so that `depends_on` holds."""

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("anchor", {})


def _rotations(update: Update | None, olds: Props) -> Props:
    return dict(update.rotations if update else olds.get("rotations", {}))


def _unfinished(update: Update | None, olds: Props) -> Unfinished:
    """Readiness comes last, so its old outputs describe the last run that finished."""
    if update is None:
        return Unfinished()
    keys = {key for install in olds.get("installs", []) for key in install["inventory"]}
    planned = unpack(olds["digests"]) if "digests" in olds else {}
    digests = {key: value for key, value in planned.items() if key not in olds.get("skipped", [])}
    finished = Finished(keys, digests, olds.get("rotations", {}))
    return Unfinished(
        finished.untracked(() if RUN.is_partial else update.unwanted),
        finished.altered(update.changing),
        finished.rotated_back(update.with_secrets, update.rotations),
    )


def _plain_keys(props: Props) -> list[str]:
    return [key for install in props["installs"] for key in install["inventory"] if is_deleted_by_name(key)]


def _await_ready(session: Session, install: str, inventory: list[Ref], timeout: float) -> None:
    run = RUN.of(session)
    ReadinessWait(session, install, inventory, run.edited, run.update.unwanted if run.update else ()).run(timeout)


def _migrate_storage(session: Session, install: str, keys: list[str], timeout: float) -> None:
    crds = concurrently(session.cluster.get, map(Ref.from_key, keys))
    for crd in filter(None, crds):
        if owned_by(crd, session.stack):
            trim_stored_versions(session, crd, install, timeout)
