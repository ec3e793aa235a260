"""The delete order, as one table. The resource graph, the policies, the sweeps and `reset` all read it."""

from collections.abc import Callable, Iterable
from enum import Enum
from itertools import groupby
from typing import Any

from gpu_lifecycle.catalog import serving
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj


class Stage(Enum):
    """The stages of a teardown from first to last, each with what goes wrong if it moves. An install runs upwards."""

    GATE = "Objects would already have been deleted by the time the removal checks refuse the destroy."
    DRAIN = "Custom resources must be deleted while the whole add-on is still running, or their finalizers hang."
    RESOURCES = "Once its controller is gone, nothing removes its finalizers, and it stays in Terminating."
    REGISTRATIONS = (
        "Without its backend, a webhook fails the requests that it matches, and an APIService breaks discovery."
    )
    WORKLOADS = "Its pods would keep running without the permissions to remove finalizers or release a Lease."
    REAPER = (
        "Running pods would recreate the webhooks that the cleanup removes, and leftovers would block a CRD's deletion."
    )
    CONFIGURATION = "A pod that restarts during the teardown could not start again."
    CRDS = "Deleting a CRD deletes all of its objects, and waits for their finalizers."
    RESIDUE_CHECK = "The check for leftovers would run too early to see objects that are recreated."
    NAMESPACES = "Deleting the namespace would delete everything in it at once, including controllers, and could hang."
    PREFLIGHT = "The final cleanup would run while an install is still being removed."

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {stage: rank for rank, stage in enumerate(Stage)}
_BY_KIND = {
    **dict.fromkeys(kinds.REGISTRATIONS, Stage.REGISTRATIONS),
    **dict.fromkeys((*kinds.WORKLOADS, kinds.SERVICE), Stage.WORKLOADS),  # A Service has no endpoints without its pods.
    kinds.CRD: Stage.CRDS,
    kinds.NAMESPACE: Stage.NAMESPACES,
}
CREATION_ORDER = tuple(reversed(Stage))


def stage_of(kind: Kind) -> Stage:
    return _BY_KIND.get(kind, Stage.CONFIGURATION if kinds.is_built_in(kind) else Stage.RESOURCES)


def drain_stage(obj: Obj) -> float:
    """Among custom resources, the catalog says which kind holds which, and so must go first."""
    entry = serving(Kind.of(obj).group)
    return entry.drain_stage(Kind.of(obj)) if entry else float("inf")


def batches(
    objects: Iterable[Obj], key: Callable[[Obj], Any] = lambda obj: (stage_of(Kind.of(obj)).rank, drain_stage(obj))
) -> list[list[Obj]]:
    """The objects in the order of deletion. Those of one batch can go side by side."""
    return [list(batch) for _, batch in groupby(sorted(objects, key=key), key)]
