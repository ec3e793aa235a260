"""These records let a catalog entry say how its add-on is upgraded."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.model.results import Result
from gpu_lifecycle.model.text import some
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
    # The fields whose change causes it, by a planned object and its live form.
    fields: Callable[[Obj, Obj], Sequence[tuple[str, ...]]]
    # The nodes and pods that feel it: by the install's objects, and by its causes as they are and as they will be.
    exposed: Callable[[Reader, Sequence[Obj], Sequence[Obj]], tuple[Sequence[Obj], Sequence[Obj]]]
    is_started_by: Callable[[Obj], bool] = lambda obj: False  # Such an object is a cause when it is new.
    # What would stop it midway, by the install's objects and those nodes and pods.
    hindrances: Callable[[Reader, Sequence[Obj], Sequence[Obj], Sequence[Obj]], Iterable[Finding]] = lambda *_: ()
    # The names of the nodes that the vendor leaves as they are, by the install's objects.
    skipped: Callable[[Reader, Sequence[Obj]], Collection[str]] = lambda reader, objects: ()
    version_fields: Mapping[str, str] = field(default_factory=dict)  # By kind, where the driver's version is set.


class Phase(Enum):
    """A phase says why a node does not run the wanted driver yet. The gravest comes first."""

    FAILED = auto()
    STALLED = auto()  # The vendor calls it active or queued, and it cannot go on.
    ACTIVE = auto()
    QUEUED = auto()
    MANUAL = auto()
    SKIPPED = auto()
    DOWN = auto()


@dataclass(frozen=True)
class NodeUpgrade:
    """This says where one node stands in a driver upgrade, and what a person must do for it to go on."""

    node: str
    phase: Phase
    state: str
    step: str = ""
    unready_since: str = ""  # While its driver does not run, when anything last moved.
    lacks_pod_of: tuple[Ref, ...] = ()  # The driver's DaemonSets, while none has a pod there.

    def __str__(self) -> str:
        return f"{self.node} ({self.state})"


def awaited(upgrades: Iterable[NodeUpgrade]) -> str:
    """Name the nodes that a run waits for, or return "". It does not wait for those that the vendor leaves alone."""
    due = [each for each in upgrades if each.phase not in (Phase.MANUAL, Phase.SKIPPED, Phase.DOWN)]
    return f"the driver is not ready on {some(sorted(due, key=lambda each: each.phase.value), 3)}" if due else ""


@dataclass(frozen=True)
class Upgrades:
    """This holds an add-on's upgrade rules: the supported routes, what restarts, and what old versions leave."""

    series: tuple[Series, ...] = ()  # Oldest first.
    may_skip_series: bool = True
    series_are_advice: bool = False  # Skipping one, or leaving its range of Kubernetes, then only warns.
    # By the series that brings it, a change that no rendered object shows, and what to do about it.
    behaviour_changes: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # By the version that brings it, a change that cannot be undone and that no CRD shows.
    points_of_no_return: Mapping[str, str] = field(default_factory=dict)
    rollout: Rollout | None = None
    # The nodes that do not run the driver that these resources of the vendor's ask for.
    progress: Callable[[Reader, Sequence[Obj]], Iterable[NodeUpgrade]] = lambda reader, resources: ()
    is_loader: Callable[[Obj], bool] | None = None  # A second controller, which loads the driver for the add-on's own.
    policies: Mapping[Kind, tuple[str, ...]] = field(default_factory=dict)  # The field that paces the upgrade.
    # The chart value under which the `spec` of each of these kinds is set.
    spec_values: Mapping[Kind, str] = field(default_factory=dict)
    # What an earlier version left, in the order of deletion; and the proofs that a migration is complete.
    orphans: Callable[[Reader], Sequence[Obj]] = lambda reader: ()
    confirmations: Callable[[Reader], Iterable[Result]] = lambda reader: ()
    oldest_adoptable: str = ""
    moved_values: Mapping[str, str] = field(default_factory=dict)  # Charts ignore the old key silently.

    @property
    def driver_version_value(self) -> list[str]:
        """Return the path of the chart value that sets the driver's version, which is empty if there is none."""
        for kind, prefix in self.spec_values.items():
            if self.rollout and (path := self.rollout.version_fields.get(kind.name)):
                return [*filter(None, prefix.split(".")), *path.split(".")[1:]]
        return []
