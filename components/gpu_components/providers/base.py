"""What all providers share: the stored format, in-place updates, the right cluster, and tidy errors."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pulumi import dynamic

from gpu_lifecycle.actions.session import Session
from gpu_lifecycle.cluster.binding import verified
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.findings import Waiver
from gpu_lifecycle.model.objects import Obj, Ref
from gpu_lifecycle.model.progress import record_error
from gpu_lifecycle.model.site import Connection, Site
from gpu_lifecycle.model.text import printable
from gpu_lifecycle.model.waivers import environment_waivers

FORMAT = 1
Props = dict[str, Any]


@dataclass(frozen=True)
class Update:
    """What Preflight's check learned of this run. A destroy has no check, so none of it applies there."""

    site: Site
    waivers: Sequence[Waiver]
    installs: frozenset[str]
    wanted: frozenset[str]
    unwanted: frozenset[Ref] = frozenset()  # Live objects of the installs that stay and are not protected.
    changing: Sequence[Obj] = ()  # As planned: the objects of pulumi-kubernetes that differ on the cluster.
    with_secrets: Sequence[Obj] = ()  # As planned.
    rotations: Mapping[str, int] = field(default_factory=dict)  # By object: how often its secrets have changed.
    crd_digests: Mapping[str, str] = field(default_factory=dict)  # By name, of the stack's live CRDs.
    in_the_way: Mapping[Ref, str] = field(default_factory=dict)  # Each with its install. See `clear_the_way`.


class Run:
    """One process serves all dynamic resources of a run."""

    update: Update | None = None
    _clusters: ClassVar[dict[Connection, Cluster]] = {}
    _lock = threading.Lock()

    @classmethod
    def session(cls, props: Props) -> Session:
        if props.get("format", FORMAT) > FORMAT:
            raise LifecycleError("This stack's state was written by a newer gpu-lifecycle. Upgrade the package.")
        stored, update = Site.model_validate(props["site"]), cls.update
        # What is being deleted still has the kubeconfig and backup folder of the run before.
        site = update.site if update and update.site.cluster_uid == stored.cluster_uid else stored
        with cls._lock:
            if site.connection not in cls._clusters:
                cls._clusters[site.connection] = Cluster.connect(site.connection)
        cluster = verified(cls._clusters[site.connection], site.connection, site.cluster_uid)
        waivers = [*environment_waivers(), *(update.waivers if update else ())]
        return Session(cluster, site, waivers, update.installs if update else ())


@contextmanager
def _reporting() -> Iterator[None]:
    """Pulumi shows whatever traceback there is. Ours are messages; only a bug keeps its traceback."""
    try:
        yield
    except LifecycleError as error:
        record_error(error)
        sys.tracebacklimit = 0
        raise Exception(printable(str(error))) from None


def whole_numbers(value: Any) -> Any:
    """Pulumi hands every number back as a float."""
    if isinstance(value, dict):
        return {key: whole_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [whole_numbers(child) for child in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Provider(dynamic.ResourceProvider):
    """Never replaced: the old copy's delete would run against the live install."""

    serialize_as_secret_always = False
    input_only: tuple[str, ...] = ()

    def apply(self, session: Session, props: Props, olds: Props) -> Props | None:
        """Create or update. Returns outputs to store beside the inputs."""

    def remove(self, session: Session, props: Props) -> None:
        pass

    def has_drifted(self, session: Session, props: Props) -> bool:
        return False

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["site"]["clusterUid"], self._outputs(props, {}))

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._outputs(news, olds))

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if any(olds.get(key) != value for key, value in news.items() if key not in self.input_only):
            return dynamic.DiffResult(changes=True)
        with _reporting():
            return dynamic.DiffResult(changes=self.has_drifted(Run.session(olds), whole_numbers(news)))

    def delete(self, _id: str, props: Props) -> None:
        with _reporting():
            self.remove(Run.session(props), whole_numbers(props))

    def _outputs(self, props: Props, olds: Props) -> Props:
        with _reporting():
            extra = self.apply(Run.session(props), whole_numbers(props), olds) or {}
        return {key: value for key, value in props.items() if key not in self.input_only} | extra | {"format": FORMAT}
