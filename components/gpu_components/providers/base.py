"""What all providers share: the stored format, in-place updates, the right cluster, and tidy errors."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pulumi import dynamic

from gpu_components.providers.run import RUN
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.progress import configure_logging, record_error
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.model.text import printable

FORMAT = 1
Props = dict[str, Any]


def session_of(props: Props) -> Session:
    if props.get("format", FORMAT) > FORMAT:
        raise LifecycleError("This stack's state was written by a newer gpu-lifecycle. Upgrade the package.")
    configure_logging()
    return RUN.session(ClusterTarget.model_validate(props["site"]))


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
    """The base of our dynamic providers. Deleting the old copy of a replaced or renamed resource removes nothing."""

    input_only: tuple[str, ...] = ()
    recreates = False  # Whether a replacement that deletes first does delete the object, to make it anew.

    def subject(self, props: Props) -> str:
        """What the resource stands for, whatever its name in Pulumi is."""
        return str(props.get("install", ""))

    def apply(self, session: Session, props: Props, olds: Props) -> Props | None:
        """Create or update. Returns outputs to store beside the inputs."""

    def remove(self, session: Session, props: Props) -> None:
        pass

    def has_drifted(self, session: Session, props: Props) -> bool:
        return False

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        RUN.declared[self._key(news)] = bool(olds)  # Pulumi checks a new resource, or a replacement, with no olds.
        return dynamic.CheckResult(news, [])

    def create(self, props: Props) -> dynamic.CreateResult:
        RUN.declared[self._key(props)] = True
        olds = RUN.replaced.get(self._key(props), {})
        return dynamic.CreateResult(props["site"]["clusterUid"], self._outputs(props, olds))

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._outputs(news, olds))

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        is_unfinished = olds.get("partial") and not RUN.is_partial
        if is_unfinished or any(olds.get(key) != value for key, value in news.items() if key not in self.input_only):
            return dynamic.DiffResult(changes=True)
        with _reporting():
            return dynamic.DiffResult(changes=self.has_drifted(session_of(olds), whole_numbers(news)))

    def delete(self, _id: str, props: Props) -> None:
        key = self._key(props)
        if key in RUN.declared and (RUN.declared[key] or not self.recreates):
            RUN.replaced[key] = props
            return
        with _reporting():
            self.remove(session_of(props), whole_numbers(props))

    def _key(self, props: Props) -> tuple[str, str]:
        return type(self).__name__, self.subject(props)

    def _outputs(self, props: Props, olds: Props) -> Props:
        with _reporting():
            extra = self.apply(session_of(props), whole_numbers(props), olds) or {}
        return {key: value for key, value in props.items() if key not in self.input_only} | extra | {"format": FORMAT}
