"""These records let a catalog entry say how its add-on is upgraded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.model.results import Result
from gpu_lifecycle.model.view import Reader


@dataclass(frozen=True)
class Series:
    """A series is the releases of one major.minor version, with the Kubernetes versions that they support."""

    name: str
    oldest_kubernetes: str
    newest_kubernetes: str = ""


@dataclass(frozen=True)
class Rollout:
    """A rollout is a restart on the nodes, such as the driver's, that a change causes and users' pods feel."""

    subject: str
    is_caused_by: Callable[[Obj, Obj], bool]  # A planned object, and its live form.
    exposed: Callable[[Reader, Sequence[Obj]], tuple[Sequence[Obj], Sequence[Obj]]]  # Nodes and pods, by its objects.


@dataclass(frozen=True)
class Upgrades:
    """This holds an add-on's upgrade rules: the supported routes, what restarts, and what old versions leave."""

    series: tuple[Series, ...] = ()  # Oldest first.
    may_skip_series: bool = True
    rollout: Rollout | None = None
    # Where a driver upgrade is under way, and in which state.
    activity: Callable[[Reader], Iterable[tuple[Ref, str]]] = lambda reader: ()
    # The chart value under which the `spec` of each of these kinds is set.
    spec_values: Mapping[Kind, str] = field(default_factory=dict)
    # What an earlier version left, in the order of deletion; and the proofs that a migration is complete.
    orphans: Callable[[Reader], Sequence[Obj]] = lambda reader: ()
    confirmations: Callable[[Reader], Iterable[Result]] = lambda reader: ()
    oldest_adoptable: str = ""
    moved_values: Mapping[str, str] = field(default_factory=dict)  # Charts ignore the old key silently.
