"""What is on the cluster, whose is it, and what could not be read?

Ownership is read from the markers on the objects. Pulumi's state can lag behind after a kill, and they cannot.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpu_lifecycle.catalog import CATALOG, defining
from gpu_lifecycle.catalog.entry import CleanupPolicy
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, stored_kind, without_schemas
from gpu_lifecycle.model.errors import ConverterDown, Unreadable
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    annotations_of,
    dig,
    holds,
    is_terminating,
    namespace_of,
    owner_ref,
    owners_of,
    uid_of,
)
from gpu_lifecycle.model.ownership import (
    RUNTIME_CRDS,
    STACK_LABEL,
    Claimed,
    claimed,
    describe_owner,
    install_of,
    owned_by,
)
from gpu_lifecycle.model.releases import is_kept_data
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.teardown.liveness import Liveness


@dataclass(frozen=True)
class Inventory:
    """The metadata of a stack's live objects, and the kinds that a dead conversion webhook hides."""

    objects: list[Obj]
    hidden: dict[Kind, str]

    @property
    def installs(self) -> set[str]:
        return set(map(install_of, self.objects)) - {""}

    def of(self, install: str) -> list[Obj]:
        return [obj for obj in self.objects if install_of(obj) == install]

    def footprint(self, install: str) -> Footprint:
        objects = self.of(install)
        namespace = next((namespace_of(obj) for obj in objects if Kind.of(obj) in kinds.WORKLOADS), "")
        return Footprint.of(install, namespace, objects)


def take_inventory(
    cluster: Cluster, stack: str, kind_keys: Iterable[str], crds: Sequence[Obj] | None = None
) -> Inventory:
    """List the stack's objects of these kinds. What holds users' data is left out: claims, volumes and kept Secrets.

    `crds` stand in for the list of all CRDs, for which an API server may decode every schema.
    """
    wanted = {*map(Kind.from_key, kind_keys), *kinds.LONG_RUNNING, kinds.SERVICE_ACCOUNT, kinds.CRD}
    wanted -= set(kinds.STORAGE)
    hidden: dict[Kind, str] = {}

    def marked(kind: Kind) -> list[Obj]:
        if kind == kinds.CRD and crds is not None:
            return [crd for crd in crds if owned_by(crd, stack)]
        try:
            labelled = cluster.each(kind, labels=f"{STACK_LABEL}={stack}", metadata_only=True)
            return [obj for obj in labelled if owned_by(obj, stack) and not is_kept_data(obj)]
        except ConverterDown as error:
            hidden[kind] = error.reason
            return []

    return Inventory([obj for batch in concurrently(marked, cluster.served(wanted)) for obj in batch], hidden)


def own_live(reader: Reader, stack: str, ref: Ref) -> Obj | None:
    """The object's metadata, if it exists and is still this stack's."""
    live = reader.get(ref.at_any_version(), metadata_only=True)
    return live if live and owned_by(live, stack) else None


def runtime_crds(cluster: Cluster, stack: str, inventory: Inventory, install: str) -> list[Obj]:
    """The CRDs that an install's controller registered.

    They bear no marker, so the proof is circumstantial: a kind that the catalog lists for the add-on, no other owner,
    no other such controller, and no older than the install.
    """
    own, entry = inventory.of(install), CATALOG[install]
    policies = {annotations_of(obj).get(RUNTIME_CRDS) for obj in own if not isinstance(obj, Claimed)} - {None}
    if (
        not policies
        or "keep" in policies
        or Liveness(cluster).of_rivals(entry, stack, inventory.footprint(install)).state
    ):
        return []
    since = "" if policies == {"adopt"} else min(obj["metadata"]["creationTimestamp"] for obj in own)
    listed = (
        crd for crd in cluster.each(kinds.CRD, metadata_only=True) if group_of(crd) in entry.controller.crd_groups
    )
    new = (crd for crd in listed if not describe_owner(crd) and crd["metadata"]["creationTimestamp"] >= since)
    whole = filter(None, (without_schemas(cluster, crd) for crd in new))
    return [claimed(crd, stack, install) for crd in whole if entry.defines(stored_kind(crd))]


def dead_apiservices(reader: Reader) -> list[Obj]:
    apis = reader.each(kinds.API_SERVICE)
    return [api for api in apis if dig(api, "spec", "service") and not holds(api, "Available")]


def is_owner_gone(cluster: Cluster, obj: Obj, owner: Obj) -> bool:
    """Whether that is proven. Of a kind that is not served, only the catalog can say that it went with its CRD."""
    ref = owner_ref(obj, owner)
    live = cluster.get(ref, metadata_only=True)
    return uid_of(live) != owner["uid"] if live else bool(defining(ref.kind) or cluster.served([ref.kind]))


class Origins:
    """Tells who made an object in a CRD that is about to be deleted: the stack, a controller or a user."""

    def __init__(self, cluster: Cluster, stack: str, inventory: Inventory, deleted: Iterable[Obj]) -> None:
        self._cluster, self._stack = cluster, stack
        # What only these own falls with them, and they are judged themselves.
        self._deleted = {uid_of(obj): obj for obj in deleted}
        self._gone: dict[str, bool] = {}
        footprints = map(inventory.footprint, inventory.installs)
        self._rules = [
            (rule, footprint)
            for footprint in footprints
            for rule in CATALOG[footprint.install].teardown.runtime_objects
        ]

    def is_users(self, obj: Obj) -> bool:
        return not (owned_by(obj, self._stack) or is_terminating(obj) or self._cleanup(obj) or self._is_derived(obj))

    def describes_users_work(self, obj: Obj) -> bool:
        return self._cleanup(obj) is CleanupPolicy.BACKED_UP or self.is_users(obj)

    def _cleanup(self, obj: Obj) -> CleanupPolicy | None:
        return next((rule.cleanup for rule, footprint in self._rules if rule.covers(obj, footprint)), None)

    def _is_derived(self, obj: Obj) -> bool:
        owners = owners_of(obj)
        has_no_future = (owner["uid"] in self._deleted or self._is_gone(obj, owner) for owner in owners)
        return bool(owners) and all(has_no_future) and not self._owns_itself(obj)

    def _owns_itself(self, obj: Obj) -> bool:
        """In a cycle of owners, each would otherwise pass as made by the next."""
        seen: set[str] = set()
        waiting = [obj]
        while waiting:
            above = {owner["uid"] for owner in owners_of(waiting.pop()) if owner["uid"] in self._deleted} - seen
            seen |= above
            waiting += [self._deleted[uid] for uid in above]
        return uid_of(obj) in seen

    def _is_gone(self, obj: Obj, owner: Obj) -> bool:
        if owner["uid"] not in self._gone:
            try:
                self._gone[owner["uid"]] = is_owner_gone(self._cluster, obj, owner)
            except Unreadable:
                # The object then counts as a user's, which takes a waiver and a backup.
                self._gone[owner["uid"]] = False
        return self._gone[owner["uid"]]
