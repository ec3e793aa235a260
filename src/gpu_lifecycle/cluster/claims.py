"""Views of a cluster that differ from it in memory only, so that a teardown's code serves `reset` and plans too."""

from collections.abc import Collection, Iterator, Mapping

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, namespace_of, owner_ref, owners_of, uid_of
from gpu_lifecycle.model.ownership import STACK_LABEL, claimed


class ClaimingCluster(Cluster):
    """A cluster whose reads mark the chosen objects as the stack's, in memory only."""

    def __init__(self, cluster: Cluster, stack: str, installs_by_uid: Mapping[str, str]) -> None:
        super().__init__(cluster.transport)
        self._stack, self._installs = stack, installs_by_uid

    def get(self, ref: Ref, *, metadata_only: bool = False) -> Obj | None:
        found = super().get(ref, metadata_only=metadata_only)
        return found and self._claimed(found)

    def _pages(self, kind: Kind, namespace: str, labels: str, metadata_only: bool, size: int) -> Iterator[list[Obj]]:
        """`each`, `lookup` and `contents` all list through here."""
        only_own = labels == f"{STACK_LABEL}={self._stack}"
        for page in super()._pages(kind, namespace, "" if only_own else labels, metadata_only, size):
            yield [self._claimed(obj) for obj in page if not only_own or uid_of(obj) in self._installs]

    def _claimed(self, obj: Obj) -> Obj:
        install = self._installs.get(obj["metadata"].get("uid"))
        return obj if install is None else claimed(obj, self._stack, install)


class ClusterWithout(Cluster):
    """A cluster as it will be once certain objects have been deleted, with what they own or, as namespaces, hold."""

    def __init__(self, cluster: Cluster, gone: Collection[Ref]) -> None:
        super().__init__(cluster.transport)
        self._gone = set(gone)

    def get(self, ref: Ref, *, metadata_only: bool = False) -> Obj | None:
        found = super().get(ref, metadata_only=metadata_only)
        return found if found and self._stays(found) else None

    def _pages(self, kind: Kind, namespace: str, labels: str, metadata_only: bool, size: int) -> Iterator[list[Obj]]:
        for page in super()._pages(kind, namespace, labels, metadata_only, size):
            yield list(filter(self._stays, page))

    def _stays(self, obj: Obj) -> bool:
        owners = (owner_ref(obj, owner) for owner in owners_of(obj))
        places = (ref for owner in owners for ref in (owner, owner.kind.named(owner.name)))
        return self._gone.isdisjoint((Ref.of(obj), kinds.NAMESPACE.named(namespace_of(obj)), *places))
