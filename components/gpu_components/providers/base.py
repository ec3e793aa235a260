"""What all providers share: the stored format, in-place updates, the right cluster, and tidy errors."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pulumi import dynamic
from pulumi.output import Unknown

from gpu_components.providers.run import RUN, PlatformRun
from gpu_lifecycle.cluster.binding import require_finished_move
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.lease import namesake_findings
from gpu_lifecycle.model.errors import ClusterError, ConfigError, LifecycleError
from gpu_lifecycle.model.memory import collect_rarely
from gpu_lifecycle.model.objects import Kind
from gpu_lifecycle.model.ownership import install_of
from gpu_lifecycle.model.progress import configure_logging, record_error, say
from gpu_lifecycle.model.target import REBOUND_TO, ClusterTarget
from gpu_lifecycle.model.text import printable
from gpu_lifecycle.model.traits import stored_traits
from gpu_lifecycle.model.values import whole_numbers

FORMAT = 1
Props = dict[str, Any]
_NOT_LOST = (
    "The state of {} was not lost: this stack has the same objects under a component's former name, and Pulumi would "
    "now delete them. Remove the former component from Pulumi's state with `pulumi state delete --target-dependents "
    "URN`, which deletes nothing on the cluster."
)


def session_of(props: Props) -> Session:
    if props.get("format", FORMAT) > FORMAT:
        raise LifecycleError("This stack's state was written by a newer gpu-lifecycle. Upgrade the package.")
    configure_logging()
    for install, traits in stored_traits(props).items():
        run_of(props).traits.setdefault(install, traits)
    return RUN.session(ClusterTarget.model_validate(props["site"]))


@contextmanager
def reporting() -> Iterator[None]:
    """Pulumi shows whatever traceback there is. Ours are messages; only a bug keeps its traceback."""
    try:
        yield
    except LifecycleError as error:
        record_error(error)
        sys.tracebacklimit = 0
        raise Exception(printable(str(error))) from None


def is_unknown(value: Any) -> bool:
    """In a preview, the cluster is unknown while another resource has yet to make it."""
    return isinstance(value, Unknown)


def is_same_cluster(olds: Props, news: Props) -> bool:
    return not is_unknown(news["site"]) and olds["site"]["clusterUid"] == news["site"]["clusterUid"]


def run_of(props: Props) -> PlatformRun:
    site = props["site"]
    return PlatformRun() if is_unknown(site) else RUN.platform(site["stack"], site["clusterUid"])


def _predates_takeover(run: PlatformRun, props: Props) -> bool:
    """Whether a takeover has given the state another id than this resource holds."""
    return bool(run.update and run.update.is_heir and props.get("stateId") != run.update.state_id)


def _require_no_namesake(session: Session, run: PlatformRun, state_id: str) -> None:
    """After a failed run, the gate and the drain that would have checked this can be missing from state."""
    if state_id not in run.lease_holders:
        session.judge(namesake_findings(session, state_id))
        run.lease_holders.add(state_id)


def _traits_for(session: Session, props: Props) -> Props:
    """Return the traits of a resource's install, and of the one that serves its kind."""
    manifest, known = props.get("manifest"), RUN.of(session).traits
    server = session.catalog.finalizing(Kind.of(manifest)) if manifest else None
    names = (props.get("install"), manifest and install_of(manifest), server and server.name)
    return {name: known[name] for name in names if name and known.get(name)}


class Provider(dynamic.ResourceProvider):
    """The base of our dynamic providers. Deleting the old copy of a replaced or renamed resource removes nothing."""

    input_only: tuple[str, ...] = ()
    recreates = False  # Whether a replacement that deletes first does delete the object, to make it anew.
    refuses = False  # Whether its deletion guards that of others. It then never trusts an earlier failure to connect.
    goes_by_markers = False  # Whether it deletes what bears the stack's markers, which a namesake's objects do too.

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        collect_rarely()  # Pulumi calls this only in the process that it starts for the dynamic providers.

    def subject(self, props: Props) -> str:
        """What the resource stands for, whatever its name in Pulumi is."""
        return str(props.get("install", ""))

    def apply(self, session: Session, props: Props, olds: Props) -> Props | None:
        """Create or update. Returns outputs to store beside the inputs."""

    def remove(self, session: Session, props: Props) -> None:
        pass

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        return False

    def is_left_alone(self, olds: Props, news: Props) -> bool:
        """Whether an update only stores the new inputs, and writes nothing to the cluster."""
        return False

    def observe(self, session: Session, props: Props) -> Props | None:
        """Return the outputs that a refresh sets, of which an empty one is dropped. None means it looks at nothing."""

    def holds_on_new_cluster(self, session: Session, props: Props) -> bool:
        """Whether the outputs that were stored for the platform's former cluster are true of this one too."""
        return False

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        # Pulumi checks a new resource, or a replacement, with no olds.
        run_of(news).declared[self._key(news)] = bool(olds)
        return dynamic.CheckResult(news, [])

    def create(self, props: Props) -> dynamic.CreateResult:
        run = run_of(props)
        run.declared[self._key(props)] = True
        return dynamic.CreateResult(
            props["site"]["clusterUid"], self._outputs(props, run.replaced.get(self._key(props), {}))
        )

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """A missing object stays in state, where `diff` notices it. Its deletion must still be guarded."""
        with reporting():
            seen = self.observe(session_of(props), whole_numbers(props)) or {}
        return dynamic.ReadResult(id_, {key: value for key, value in (props | seen).items() if seen.get(key, True)})

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._outputs(news, olds, writes=not self.is_left_alone(olds, news)))

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if "traits" in olds and not self.goes_by_markers and "traits" not in news:
            return dynamic.DiffResult(changes=True)
        is_unfinished = REBOUND_TO in olds or (olds.get("partial") and not RUN.is_partial)
        if is_unfinished or any(olds.get(key) != value for key, value in news.items() if key not in self.input_only):
            return dynamic.DiffResult(changes=True)
        if self.goes_by_markers and _predates_takeover(run_of(olds), olds):
            return dynamic.DiffResult(changes=True)
        with reporting():
            return dynamic.DiffResult(changes=self.has_drifted(session_of(olds), whole_numbers(news), olds))

    def delete(self, _id: str, props: Props) -> None:
        run, key = run_of(props), self._key(props)
        if self.refuses and _predates_takeover(run, props):
            with reporting():
                raise ConfigError(_NOT_LOST.format(props["site"]["stack"]))
        if self.refuses and not (run.update or run.has_moved):
            with reporting():
                require_finished_move(props)
        if key in run.declared and (run.declared[key] or not self.recreates):
            run.replaced[key] = props
            return
        with reporting():
            if not run.has_moved and (session := self._session_unless_gone(run, props)):
                if self.goes_by_markers:
                    _require_no_namesake(session, run, props.get("stateId", ""))
                self.remove(session, whole_numbers(props))

    def _session_unless_gone(self, run: PlatformRun, props: Props) -> Session | None:
        """Returns None if the cluster cannot be reached, and the user lets its resources be dropped from state."""
        if run.is_unreachable and not self.refuses:
            return None
        try:
            session = session_of(props)
        except (ClusterError, ConfigError) as error:
            if not ClusterTarget.model_validate(props["site"]).forgets_unreachable:
                raise
            if not run.is_unreachable:
                say(
                    f"warning: the resources of {props['site']['stack']} are removed from Pulumi's state only, and "
                    f"nothing is deleted. {error}"
                )
            run.is_unreachable = True
            return None
        run.is_unreachable = False
        return session

    def _key(self, props: Props) -> tuple[str, str]:
        return type(self).__name__, self.subject(props)

    def _outputs(self, props: Props, olds: Props, *, writes: bool = True) -> Props:
        with reporting():
            session = session_of(props)
            if olds and not is_same_cluster(olds, props) and not self.holds_on_new_cluster(session, props):
                olds = {}
            extra = (self.apply(session, whole_numbers(props), olds) if writes else None) or {}
        if self.goes_by_markers:
            # Stored, but not compared: a destroy can begin here, and a change of traits must not touch the object.
            if "traits" not in props and (traits := _traits_for(session, props)):
                extra["traits"] = traits
            update = RUN.of(session).update
            extra["stateId"] = update.state_id if update else olds.get("stateId", "")
        return {key: value for key, value in props.items() if key not in self.input_only} | extra | {"format": FORMAT}
