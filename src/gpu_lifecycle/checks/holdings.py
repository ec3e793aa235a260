"""What a stack owns right now, by its markers. Pulumi's state can lag behind after a kill; the markers cannot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.checks.controllers import find_controllers
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, group_of
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, annotations_of, namespace_of
from gpu_lifecycle.model.ownership import (
    RUNTIME_CRDS,
    STACK_LABEL,
    Claimed,
    claimed,
    describe_owner,
    install_of,
    owned_by,
)


@dataclass(frozen=True)
class Holdings:
    objects: list[Obj]  # Metadata only.
    unreadable: dict[Kind, str]

    @property
    def installs(self) -> set[str]:
        return set(map(install_of, self.objects)) - {""}

    def of(self, install: str) -> list[Obj]:
        return [obj for obj in self.objects if install_of(obj) == install]

    def footprint(self, install: str) -> Footprint:
        objects = self.of(install)
        namespace = next((namespace_of(obj) for obj in objects if Kind.of(obj) in kinds.WORKLOADS), "")
        return Footprint.of(install, namespace, objects)


def fails_to_convert(error: ApiError, kind: Kind) -> bool:
    """How the API server answers when stored objects need a conversion webhook that is down."""
    return not kinds.is_built_in(kind) and error.status >= HTTPStatus.TOO_MANY_REQUESTS


def has_dead_converter(cluster: Cluster, error: ApiError, kind: Kind) -> bool:
    """A busy API server answers alike, and that must not pass for "there is nothing to check"."""
    crd = cluster.definition(kind) if fails_to_convert(error, kind) else None
    return crd is not None and converter_of(crd) is not None


def survey(cluster: Cluster, stack: str, kind_keys: Iterable[str], crds: Sequence[Obj] | None = None) -> Holdings:
    """Claims and volumes are left out: they hold users' data, so nothing may ever sweep them.

    `crds` stand in for the list of all CRDs, for which an API server may decode every schema.
    """
    served = cluster.rediscover()
    wanted = {*map(Kind.from_key, kind_keys), *kinds.CONTROLLERS, kinds.SERVICE_ACCOUNT, kinds.CRD} - set(kinds.STORAGE)
    unreadable: dict[Kind, str] = {}

    def marked(kind: Kind) -> list[Obj]:
        if kind == kinds.CRD and crds is not None:
            return [crd for crd in crds if owned_by(crd, stack)]
        try:
            labelled = cluster.each(kind, labels=f"{STACK_LABEL}={stack}", metadata_only=True)
            return [obj for obj in labelled if owned_by(obj, stack)]
        except ApiError as error:
            if not has_dead_converter(cluster, error, kind):
                raise
            unreadable[kind] = str(error)
            return []

    batches = concurrently(marked, sorted(kind for kind in wanted if kind in served))
    return Holdings([obj for batch in batches for obj in batch], unreadable)


def runtime_crds(cluster: Cluster, stack: str, holdings: Holdings, install: str) -> list[Obj]:
    """The CRDs that an install's controller registered. They bear no marker, so the proof is circumstantial:
    its API group, no other owner, no other such controller, and no older than the install.
    """
    own = holdings.of(install)
    policies = {annotations_of(obj).get(RUNTIME_CRDS) for obj in own if not isinstance(obj, Claimed)} - {None}
    if not policies or "keep" in policies or find_controllers(cluster, stack, install).foreign:
        return []
    since = "" if policies == {"adopt"} else min(obj["metadata"]["creationTimestamp"] for obj in own)
    return [
        claimed(crd, stack, install)
        for crd in cluster.each(kinds.CRD, metadata_only=True)
        if group_of(crd) in CATALOG[install].crd_groups
        and not describe_owner(crd)
        and crd["metadata"]["creationTimestamp"] >= since
    ]
