"""What the checks of one `doctor` run share: the snapshot, the user's criteria, and common questions."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.doctor.problems import Action, Remedy
from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Waiver
from gpu_lifecycle.model.objects import Kind, Obj, Ref, holds, is_terminating, namespace_of, refs
from gpu_lifecycle.model.ownership import is_aggregation_ghost
from gpu_lifecycle.model.text import some
from gpu_lifecycle.teardown.liveness import STUCK_AFTER, Health, Liveness

_READ_WHOLE = (kinds.CRD, kinds.NODE, kinds.NAMESPACE, *kinds.REGISTRATIONS, *kinds.CONTROLLERS, kinds.DAEMON_SET)


@dataclass(frozen=True)
class Criteria:
    """How the user wants a cluster to be judged."""

    stuck_after: float = STUCK_AFTER
    abandoned: Collection[str] = ()  # Namespaces whose stopped or crashing controllers count as gone.
    waivers: Collection[Waiver] = ()  # One can turn a dead converter off even where nothing is being deleted.


class Diagnosis(Liveness):
    """One look at a cluster: its snapshot, the liveness of its controllers, and what several checks need to know."""

    def __init__(self, snapshot: Snapshot, criteria: Criteria) -> None:
        super().__init__(snapshot, snapshot.taken_at, criteria.stuck_after, criteria.abandoned)
        self.snapshot, self.criteria = snapshot, criteria
        built_in = [Kind.parse(*pair) for pair in snapshot.ask("kinds", _stored_built_in_kinds)]
        batches = concurrently(lambda read: read(), self._first_reads(built_in))
        # Of every kind that could be read: what is being deleted, and what Helm has marked.
        self.notable = [obj for batch in batches for obj in batch]
        self.terminating = list(filter(is_terminating, self.notable))
        self.dying_crds = {stored_kind(crd): crd for crd in kinds.CRD.among(self.terminating)}

    def _first_reads(self, built_in: Iterable[Kind]) -> Iterator[Callable[[], list[Obj]]]:
        """Each starts as it is yielded, so that the long lists of a large cluster are read side by side."""
        for kind in dict.fromkeys((*_READ_WHOLE, *built_in)):
            yield partial(self._notable_if_readable, kind)
        yield self._load_addon_pods
        with suppress(Unreadable):
            custom = (stored_kind(crd) for crd in self.snapshot.each(kinds.CRD) if holds(crd, "Established"))
            yield from (partial(self._notable_if_readable, kind) for kind in custom if kind.version)

    def _load_addon_pods(self) -> list[Obj]:
        """Read them ahead of the checks. The notable ones are found among all pods, so none is returned."""
        with suppress(Unreadable):
            for _, namespace in self.installs():
                next(self.snapshot.each(kinds.POD, namespace), None)
        return []

    def notable_of(self, kind: Kind) -> list[Obj]:
        if kind in _READ_WHOLE:
            return list(filter(_is_notable, self.snapshot.each(kind)))
        return self.snapshot.sift(kind, _is_notable)

    def _notable_if_readable(self, kind: Kind) -> list[Obj]:
        try:
            return self.notable_of(kind)
        except Unreadable:
            return []  # The snapshot remembers, and the diagnosis reports it.

    def of_controller(self, entry: Entry) -> Health:
        """The health of the add-on's controllers. A pod can outlive its Deployment by its grace period."""
        health = self.of_others(entry)
        ending = (
            ()
            if health.state
            else sorted({namespace_of(pod) for pod in self.notable_of(kinds.POD) if is_terminating(pod)})
        )
        return replace(
            health, to_stop=(*health.to_stop, *(pod for name in ending for pod in self.ending_pods(entry, name)))
        )

    def ending_pods(self, entry: Entry, namespace: str) -> list[Obj]:
        return [pod for pod in self.running_pods(namespace) if entry.is_controller(pod) and self.is_leaving(pod)]

    def installs(self) -> list[tuple[Entry, str]]:
        """Each add-on that has a controller, once for every namespace in which it has one."""
        return self._installs

    @cached_property
    def _installs(self) -> list[tuple[Entry, str]]:
        # A bundled copy of an add-on cannot be told from the add-on.
        distinct = {entry.controller.runs_in: entry for entry in reversed([*CATALOG.values()])}
        return [
            (entry, namespace)
            for entry in CATALOG.values()
            if distinct[entry.controller.runs_in] is entry
            for namespace in sorted({namespace_of(c) for c in self.controllers(entry) if not self.is_leaving(c)})
        ]

    def homes(self, entry: Entry) -> frozenset[str]:
        """The namespaces in which the add-on has a controller."""
        return frozenset(namespace for each, namespace in self.installs() if each is entry)

    def held_by(self, objects: Iterable[Obj]) -> tuple[Ref, ...]:
        """The terminating namespaces and CRDs that cannot go before these objects do."""
        places = {(namespace_of(obj), Kind.of(obj)): obj for obj in objects}
        return tuple(sorted({Ref.of(holder) for obj in places.values() for holder in self.holders_of(obj)}))

    def holders_of(self, obj: Obj) -> list[Obj]:
        """The object's namespace and its CRD, where they are terminating."""
        return list(filter(None, (self.dying_namespaces.get(namespace_of(obj)), self.dying_crds.get(Kind.of(obj)))))

    def histories(self) -> dict[releases.Release, list[Obj]]:
        return releases.histories(obj for kind in releases.RECORD_KINDS for obj in self.notable_of(kind))

    def log(self, pod: Obj, container: str, lines: int) -> str:
        ref = Ref.of(pod)
        text = self.snapshot.ask(
            log_question(ref, container, False), lambda cluster: cluster.log(ref, container, lines)
        )
        return "\n".join(text.splitlines()[-lines:])


def stops(health: Health, namespaces: frozenset[str]) -> list[Remedy]:
    why = "so that it cannot undo or interfere with the next steps"
    return [
        Remedy(Action.STOP, obj, why, namespaces | health.namespaces | {namespace_of(obj)}) for obj in health.to_stop
    ]


def way_back(health: Health) -> str:
    if daemons := refs(kinds.DAEMON_SET.among(health.workloads)):  # These cannot be scaled to zero.
        return f"Get it running again. If it is not coming back, delete {some(daemons)} and run `gpu-lifecycle repair`."
    flags = " ".join(f"--abandon {namespace}" for namespace in sorted(health.namespaces))
    return f"Get it running again. If it is not coming back, run `gpu-lifecycle repair {flags}`."


def stays_terminating(held: Collection[Ref]) -> tuple[str, ...]:
    """The first link of a chain, if anything is held."""
    return (f"{some(held, 3)} {'stays' if len(held) == 1 else 'stay'} Terminating",) if held else ()


def log_question(pod: Ref, container: str, previous: bool) -> str:
    return f"logs/{pod.namespace}/{pod.name}/{container}{'.previous' if previous else ''}"


def _stored_built_in_kinds(cluster: Cluster) -> list[list[str]]:
    stored = sorted(cluster.stored_kinds().items())
    return [[resource.kind.api_version, kind.name] for kind, resource in stored if kinds.is_built_in(kind)]


def _is_notable(obj: Obj) -> bool:
    is_helms = releases.release_of(obj) or releases.hook_events(obj) or releases.is_record(obj)
    return bool(is_terminating(obj) or is_helms or is_aggregation_ghost(obj))
