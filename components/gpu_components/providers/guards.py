"""Guards own no object. Their place in the graph says when they run, mostly on delete."""

from pulumi import dynamic

from gpu_components.providers.base import Props, Provider, Run
from gpu_lifecycle.actions.adoption import adopt, adoptable
from gpu_lifecycle.actions.controllers import resume, stopped_controllers
from gpu_lifecycle.actions.drain import drain_install
from gpu_lifecycle.actions.made import reap_by_products
from gpu_lifecycle.actions.nodes import take_baseline
from gpu_lifecycle.actions.reap import reap_install
from gpu_lifecycle.actions.registrations import reap_dropped_registrations
from gpu_lifecycle.actions.rollouts import make_way
from gpu_lifecycle.actions.session import Session
from gpu_lifecycle.actions.storage import trim_stored_versions
from gpu_lifecycle.actions.teardown import open_gate, sweep, sweep_running, whole_stack
from gpu_lifecycle.actions.unfinished import Finished, Unfinished, clear_the_way, skipped_updates
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.checks.address import address_findings
from gpu_lifecycle.checks.readiness import missing_objects, unverified, verdict
from gpu_lifecycle.checks.removal import Scope
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.ownership import install_of, owned_by
from gpu_lifecycle.model.packing import pack, unpack
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.releases import Release
from gpu_lifecycle.plan.installs import is_deleted_by_name


class ResidueCheckProvider(Provider):
    """First of its install, so it adopts. Deleted last: removes what came back or never reached state."""

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        if adopting := props.get("adopting"):
            adopt(session, props["install"], _releases(adopting), adopting["objects"])
        clear_the_way(session, _in_the_way(props["install"]), props["timeout"])
        # A chart that drops a Certificate leaves its Secret behind.
        return {"allByProducts": sorted({*olds.get("allByProducts", []), *props["byProducts"]})}

    def has_drifted(self, session: Session, props: Props) -> bool:
        adopting = props.get("adopting")
        return bool(
            _in_the_way(props["install"]) or (adopting and adoptable(session, _releases(adopting), adopting["objects"]))
        )

    def remove(self, session: Session, props: Props) -> None:
        sweep(session, props["install"], props["kinds"], props["aggregatedRoles"], props["timeout"])
        reap_by_products(session, props["allByProducts"])


def _in_the_way(install: str) -> list[Ref]:
    found = Run.update.in_the_way if Run.update else {}
    return [ref for ref, owner in found.items() if owner == install]


def _releases(adopting: Props) -> list[Release]:
    return [Release(*release) for release in adopting["releases"]]


class WebhookReaperProvider(Provider):
    """Created before the controller starts, and deleted after it: removes what it made at run time."""

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        footprint = Footprint.model_validate(props["footprint"])
        if Run.update and olds:
            reap_dropped_registrations(session, footprint.install, Run.update.wanted)
        for controller in stopped_controllers(session, footprint.selectors):
            resume(session, controller)
        make_way(session, footprint, props["recreating"], props["timeout"])
        # What an adopted add-on put on the nodes earlier is its own too.
        entry = CATALOG[footprint.install]
        return {
            "baseline": pack({})
            if props["adopt"]
            else olds.get("baseline") or pack(take_baseline(session.cluster, entry)),
            "namespaces": sorted({*olds.get("namespaces", []), footprint.namespace}),
        }

    def has_drifted(self, session: Session, props: Props) -> bool:
        return bool(stopped_controllers(session, props["footprint"]["selectors"]))

    def remove(self, session: Session, props: Props) -> None:
        footprint = Footprint.model_validate(props["footprint"])
        sweep_running(session, footprint.install, props["timeout"])
        reap_install(session, footprint, unpack(props["baseline"]), props["timeout"], props["namespaces"])


class FinalizerDrainProvider(Provider):
    """Deleted first of its install, while the controller and its webhooks still stand."""

    def remove(self, session: Session, props: Props) -> None:
        install = props["install"]
        by_name = [key for key in props["inventory"] if is_deleted_by_name(key)]
        scope = Scope(props["kinds"], lambda obj: install_of(obj) == install, install.__eq__, by_name)
        drain_install(session, install, scope, props["timeout"])


class TeardownGateProvider(Provider):
    """Deleted very first: the removal checks of all installs, so that a refused destroy deletes nothing."""

    def remove(self, session: Session, props: Props) -> None:
        session.judge(address_findings(session.cluster, props["address"]))
        open_gate(session, whole_stack(props["kinds"], props["inventory"]), props["timeout"])


class ReadinessProvider(Provider):
    """Created last. `revision` changes with any object, so that each change is verified."""

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        unfinished = _unfinished(olds)
        unfinished.set_back(session)
        session.judge(missing_objects(session.cluster, _plain_keys(props)))
        for install in props["installs"]:
            inventory = list(map(Ref.from_key, install["inventory"]))
            _await_ready(session, install["name"], inventory, install["timeout"])
            _migrate_storage(session, install["name"], install["convertible"], install["timeout"])
        unfinished.sweep(session, max((each["timeout"] for each in props["installs"]), default=0))
        return {"rotations": _rotations(olds), "skipped": skipped_updates(session, unpack(props["digests"]))}

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if warnings := list(_unfinished(olds).warnings()):
            Run.session(olds).judge(warnings)
            return dynamic.DiffResult(changes=True)
        if olds.get("skipped") or _rotations(olds) != olds.get("rotations", {}):
            return dynamic.DiffResult(changes=True)
        return super().diff(_id, olds, news)

    def has_drifted(self, session: Session, props: Props) -> bool:
        return bool(missing_objects(session.cluster, _plain_keys(props)))


def _rotations(olds: Props) -> Props:
    return dict(Run.update.rotations if Run.update else olds.get("rotations", {}))


def _unfinished(olds: Props) -> Unfinished:
    """Readiness comes last, so its old outputs describe the last run that finished."""
    if Run.update is None:
        return Unfinished()
    keys = {key for install in olds.get("installs", []) for key in install["inventory"]}
    planned = unpack(olds["digests"]) if "digests" in olds else {}
    digests = {key: value for key, value in planned.items() if key not in olds.get("skipped", [])}
    finished = Finished(keys, digests, olds.get("rotations", {}))
    update = Run.update
    return Unfinished(
        finished.strays(update.unwanted),
        finished.altered(update.changing),
        finished.rotated_back(update.with_secrets, update.rotations),
    )


def _plain_keys(props: Props) -> list[str]:
    return [key for install in props["installs"] for key in install["inventory"] if is_deleted_by_name(key)]


def _await_ready(session: Session, install: str, inventory: list[Ref], timeout: float) -> None:
    advice = "Everything is installed. Look at the pods' events, or raise the add-on's `timeout`, then run again."
    wait_until(f"{install} to be ready", lambda: verdict(session.cluster, install, inventory).waiting, timeout, advice)
    session.judge(unverified(install, verdict(session.cluster, install, inventory)))


def _migrate_storage(session: Session, install: str, keys: list[str], timeout: float) -> None:
    crds = concurrently(session.cluster.get, map(Ref.from_key, keys))
    for crd in filter(None, crds):
        if owned_by(crd, session.stack):
            trim_stored_versions(session, crd, install, timeout)
