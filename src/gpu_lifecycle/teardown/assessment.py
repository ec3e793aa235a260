"""Reading all that a removal would touch: what goes, what goes along with it, and who still uses it.

A preview, a destroy and each destructive step make the same assessment. It only reads, and `safety` judges it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from gpu_lifecycle.catalog import CATALOG, Catalog, csi
from gpu_lifecycle.catalog.entry import Removal
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, without_schemas
from gpu_lifecycle.model.errors import ConverterDown
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, owners_of, refs, uid_of
from gpu_lifecycle.model.ownership import Claimed, claimed, install_of, is_aggregation_ghost, is_kept, owned_by
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan.installs import is_deleted_by_name
from gpu_lifecycle.teardown.inventory import Inventory, Origins, dead_apiservices, runtime_crds, take_inventory
from gpu_lifecycle.teardown.liveness import Health, Liveness, State
from gpu_lifecycle.teardown.nodes import label_consumers, marked_labels


@dataclass(frozen=True)
class Scope:
    """What a run, or one step of it, is about to delete."""

    kinds: Sequence[str]  # Where to look for the stack's objects.
    going: Callable[[Obj], bool] = lambda obj: True
    whole: Callable[[str], bool] = lambda install: False  # Does this install go, controller and all?
    keys: Collection[str] = ()  # The objects that Pulumi is about to delete, by its state.
    crds: Sequence[Obj] | None = None  # If only these matter, the others are not listed.

    @classmethod
    def of_stack(cls, kind_keys: Sequence[str], keys: Collection[str] = ()) -> "Scope":
        return cls(kind_keys, whole=lambda install: True, keys=keys)

    @classmethod
    def of_install(cls, install: str, kind_keys: Sequence[str], keys: Collection[str] = ()) -> "Scope":
        return cls(kind_keys, lambda obj: install_of(obj) == install, install.__eq__, keys)


@dataclass(frozen=True)
class CrdToDelete:
    """A CRD without its schemas, and the metadata of everything that would be deleted with it."""

    crd: Obj
    contents: list[Obj]
    unconverted: str = ""  # The API server's error, if a dead conversion webhook hides the contents.


@dataclass(frozen=True)
class Assessment:
    """The facts on which a removal is judged."""

    inventory: Inventory
    going: list[Obj]
    crds: list[CrdToDelete]
    users: frozenset[str]  # The UIDs of those contents that neither the stack nor its controllers made.
    needs_backup: bool
    in_use: list[Finding]
    hidden: list[Ref]  # Objects that Pulumi would delete, and that cannot be listed.
    taken: list[Obj]  # Objects that Pulumi would delete by name, and that are now someone else's.
    dead_apis: list[Obj]
    finalizing: dict[str, Health]  # By add-on whose finalizer holds something here, others' controllers.
    catalog: Catalog = field(default_factory=lambda: CATALOG)

    @property
    def contents(self) -> list[Obj]:
        return [obj for each in self.crds for obj in each.contents]


def assess(session: Session, scope: Scope) -> Assessment:
    cluster, stack, liveness = session.cluster, session.stack, Liveness(session.cluster)
    inventory = take_inventory(cluster, stack, scope.kinds, scope.crds)
    going = [obj for obj in inventory.objects if scope.going(obj)]
    listed = [crd for crd in kinds.CRD.among(going) if not is_kept(crd)]
    for install in filter(scope.whole, sorted(inventory.installs)):
        listed += runtime_crds(cluster, stack, inventory, install)
    crds = list(filter(None, concurrently(lambda crd: _with_contents(cluster, crd), listed)))
    later = (obj for install in inventory.installs if session.is_leaving(install) for obj in inventory.of(install))
    owners = [obj for obj in (*going, *later) if not is_kept(obj) and Kind.of(obj) != kinds.NAMESPACE]
    origins = Origins(cluster, stack, inventory, (*owners, *(obj for each in crds for obj in each.contents)))
    crds = [c for c in crds if not (_is_shared(c.crd) and (c.unconverted or any(map(origins.is_users, c.contents))))]
    contents = [obj for each in crds for obj in each.contents]
    deleted = {uid_of(obj): obj for obj in (*going, *contents) if not is_kept(obj)}
    finalizers = {name for obj in deleted.values() for name in finalizers_of(obj)}
    ours = {Ref.of(obj).key for obj in inventory.objects}
    missing = [Ref.from_key(key) for key in scope.keys if key not in ours]
    live = cluster.lookup(ref for ref in missing if is_deleted_by_name(ref.key)).values()
    return Assessment(
        inventory,
        going,
        crds,
        users=frozenset(uid_of(obj) for obj in contents if origins.is_users(obj)),
        needs_backup=any(map(origins.describes_users_work, contents)) or any(each.unconverted for each in crds),
        in_use=[
            f
            for each in _removals(session.catalog, deleted, inventory, scope)
            for f in _in_use(session, liveness, inventory, each)
        ],
        hidden=[ref for ref in missing if ref.kind in inventory.hidden],
        taken=[obj for obj in live if not owned_by(obj, stack) and not is_aggregation_ghost(obj)],
        dead_apis=dead_apiservices(cluster) if kinds.NAMESPACE.among(going) else [],
        finalizing={
            name: liveness.of_rivals(entry, stack, inventory.footprint(name))
            for name, entry in session.catalog.items()
            if any(map(entry.finalizes, finalizers))
            and not any(liveness.of_workload(c).state is State.SERVING for c in liveness.own_controllers(entry, stack))
        },
        catalog=session.catalog,
    )


def _with_contents(cluster: Cluster, metadata: Obj) -> CrdToDelete | None:
    crd = without_schemas(cluster, metadata)
    if crd is None:
        return None
    if isinstance(metadata, Claimed):
        crd = claimed(crd, metadata.stack, metadata.install)
    try:
        return CrdToDelete(crd, cluster.contents(crd, metadata_only=True))
    except ConverterDown as error:
        return CrdToDelete(crd, [], error.reason)


def _is_shared(crd: Obj) -> bool:
    """Other systems use it too. Deleting a VolumeSnapshot erases data that no backup of the object brings back."""
    return CATALOG.is_shared(group_of(crd), install_of(crd))


def _removals(catalog: Catalog, deleted: dict[str, Obj], inventory: Inventory, scope: Scope) -> Iterator[Removal]:
    """A custom resource is judged by the add-on that serves it, whichever one listed it."""
    grouped: dict[str, list[Obj]] = defaultdict(list)
    for obj in deleted.values():
        entry = catalog.finalizing(Kind.of(obj))
        grouped[entry.name if entry else install_of(obj)].append(obj)
    for install, objects in grouped.items():
        yield Removal(install, objects, install in inventory.installs and scope.whole(install), frozenset(deleted))


def _in_use(session: Session, liveness: Liveness, inventory: Inventory, removal: Removal) -> Iterator[Finding]:
    cluster, entry, drivers = session.cluster, CATALOG.get(removal.install), removal.takes(kinds.CSI_DRIVER)
    plugins = set(map(uid_of, kinds.DAEMON_SET.among(inventory.of(removal.install))))
    # A driver needs no CSIDriver object, and mounts nothing without its node plugin.
    if (
        entry
        and entry.controller.csi_driver
        and not drivers
        and (removal.whole or (plugins and plugins <= removal.going_uids))
    ):
        workloads = refs(obj for obj in inventory.of(entry.name) if Kind.of(obj) in kinds.LONG_RUNNING)
        drivers = csi.driver_names(entry, list(filter(None, map(cluster.get, workloads))))
    yield from csi.volumes_in_use(cluster, drivers, removal.install)
    if entry is None:
        return
    try:
        yield from entry.teardown.in_use(cluster, removal)
        labels = entry.teardown.dropped_labels(cluster, removal)
    except ConverterDown as error:
        summary = f"Could not check whether {entry.name} is still in use"
        yield Finding("workloads-running", summary, str(error), "Get its controller running again.", addon=entry.name)
        return
    footprint = inventory.footprint(entry.name)
    is_needed = entry.teardown.node_marks or any(entry.name in other.neighbours.requires for other in CATALOG.values())
    is_last = removal.whole and is_needed and not liveness.of_rivals(entry, session.stack, footprint).state
    yield from _label_users(session, removal, labels, is_last=bool(is_last))
    if is_last and liveness.own_controllers(entry, session.stack):
        yield from _dependents(session, liveness, entry.name)


def _label_users(session: Session, removal: Removal, dropped: set[str], *, is_last: bool) -> Iterator[Finding]:
    entry, cluster = CATALOG[removal.install], session.cluster
    if not entry.teardown.node_marks or not (is_last or dropped):
        return
    labels = {label for node in cluster.each(kinds.NODE) for label in marked_labels(entry, node)}
    labels = labels if is_last else labels & dropped

    def stays(daemons: Obj) -> bool:
        goes_later = owned_by(daemons, session.stack) and session.is_leaving(install_of(daemons))
        uids = [uid_of(daemons), *(owner["uid"] for owner in owners_of(daemons))]
        return not goes_later and removal.going_uids.isdisjoint(uids)

    if users := refs(filter(stays, label_consumers(cluster.each(kinds.DAEMON_SET) if labels else (), entry, labels))):
        yield Finding(
            "workloads-running",
            f"{entry.name}'s node labels are still selected by {count(len(users), 'DaemonSet')}",
            cause=f"Removing {entry.name if is_last else some(refs(removal.objects))} takes those labels off the "
            "nodes, and Kubernetes then deletes the DaemonSets' pods.",
            fix="Keep the add-on that sets the labels, or change the DaemonSets to select other labels.",
            objects=users,
            addon=entry.name,
        )


def _dependents(session: Session, liveness: Liveness, install: str) -> Iterator[Finding]:
    """The stack's own add-ons go in order, and its plan has checked what they need."""
    for entry in (entry for entry in CATALOG.values() if install in entry.neighbours.requires):
        # One that is scaled to zero can come back, and its operands run on.
        others = (each for each in liveness.controllers(entry) if not owned_by(each, session.stack))
        if running := [each for each in others if liveness.of_workload(each).state]:
            yield Finding(
                "workloads-running",
                f"{entry.name} needs {install}, and is not being removed with it",
                cause=f"Without {install}, {some(refs(running))} can stop the work that relies on it.",
                fix=f"Remove {entry.name} first, or install another {install} for it.",
                objects=refs(running),
                addon=install,
            )
