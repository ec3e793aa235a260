"""How each planned install differs from what runs now."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConverterDown
from gpu_lifecycle.model.managed import would_change
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, is_terminating
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, describe_owner, owned_by
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.model.releases import release_of
from gpu_lifecycle.plan.installs import Install


@dataclass(frozen=True)
class Pair:
    """A planned object beside the live one of the same name."""

    planned: Obj
    live: Obj  # Whole if it changes, and else its metadata.
    changes: bool

    @property
    def is_outgrown(self) -> bool:
        """Kubernetes would refuse the change, so it takes a new object."""
        frozen = ["data"] if self.live.get("immutable") else []
        fields = [*kinds.IMMUTABLE_FIELDS.get(Kind.of(self.planned), ()), *frozen]
        return self.changes and any(would_change(self.planned, self.live, *field.split(".")) for field in fields)


@dataclass(frozen=True)
class Transition:
    """One planned install, with those of its objects that exist already."""

    install: Install
    pairs: list[Pair]  # Of the planned objects that exist, and are the stack's or about to be adopted.

    @property
    def changing(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.changes]

    @property
    def pending(self) -> list[Obj]:
        """The planned objects that are new or change."""
        settled = {Ref.of(pair.planned) for pair in self.pairs if not pair.changes}
        return [obj for obj in self.install.objects if Ref.of(obj) not in settled]

    @property
    def action(self) -> str:
        """Say `install` or `upgrade` as Helm would, or "" for an adoption that changes nothing but the owner."""
        planned = [obj for obj in self.install.objects if Ref.of(obj) not in self.install.users_objects]
        signs = {Ref.of(obj) for obj in planned if Kind.of(obj) in kinds.LONG_RUNNING}
        wanted = {Ref.of(obj) for obj in planned if Kind.of(obj) != kinds.CRD}
        pairs = [pair for pair in self.pairs if Ref.of(pair.planned) in wanted]
        if not any(Ref.of(pair.planned) in (signs or wanted) for pair in pairs):
            return "install"
        if any(CONTENT_DIGEST in annotations_of(pair.live) for pair in pairs):
            return "upgrade"
        sections = ((pair, key) for pair in pairs if pair.changes for key in ("spec", "data", "rules"))
        differs = len(pairs) < len(wanted) or any(would_change(pair.planned, pair.live, key) for pair, key in sections)
        return "upgrade" if differs else ""


def transitions(cluster: Cluster, stack: str, installs: Sequence[Install]) -> list[Transition]:
    """The planned objects must carry their digests."""
    live = readable_metadata(cluster, (Ref.of(obj) for install in installs for obj in install.objects))

    def pair(install: Install, planned: Obj) -> Pair | None:
        found = live.get(Ref.of(planned))
        if found is None or is_terminating(found) or not _is_taken(found, stack, install):
            return None
        is_crd = Kind.of(planned) == kinds.CRD
        expected = digest(planned) if is_crd else annotations_of(planned)[CONTENT_DIGEST]
        if annotations_of(found).get(CONTENT_DIGEST) == expected:
            return Pair(planned, found, changes=False)
        whole = whole_live(cluster, planned)
        return Pair(planned, whole, changes=True) if whole else None

    return [
        Transition(install, list(filter(None, concurrently(lambda obj, i=install: pair(i, obj), install.objects))))  # type: ignore[misc]
        for install in installs
    ]


def readable_metadata(cluster: Cluster, refs: Iterable[Ref]) -> dict[Ref, Obj]:
    wanted = sorted(refs)
    served = cluster.served(ref.kind for ref in wanted)

    def existing(batch: list[Ref]) -> dict[Ref, Obj]:
        try:
            return cluster.lookup(batch)
        except ConverterDown:
            return {}  # The run that fixes the converter must be able to start.

    batches = [list(batch) for kind, batch in groupby(wanted, lambda ref: ref.kind) if kind in served]
    return {ref: obj for found in concurrently(existing, batches) for ref, obj in found.items()}


def whole_live(cluster: Cluster, planned: Obj) -> Obj | None:
    try:
        return cluster.get(Ref.of(planned))
    except ConverterDown:
        return None


def _is_taken(live: Obj, stack: str, install: Install) -> bool:
    is_claimable = Kind.of(live) == kinds.CRD and install.claims_crd(live) and not describe_owner(live)
    return owned_by(live, stack) or release_of(live) in install.releases or is_claimable
