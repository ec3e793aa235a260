"""A cluster as one diagnosis saw it. Each question is asked once, and the answers can be saved for use offline."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar, cast

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import ConverterDown, Unreadable
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, finalizers_of, labels_of, name_of, namespace_of, owners_of

_Answer = TypeVar("_Answer")
_CRD_PAGE = 20  # One can take a megabyte.
_NODE_PAGE = 250
_DELETION_FIELDS = ("name", "namespace", "finalizers", "deletionTimestamp")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Snapshot:
    """A `Reader` that lists and never gets: one request per kind, or per kind and namespace."""

    def __init__(
        self,
        cluster: Cluster | None,
        taken_at: datetime | None = None,
        nodes: Collection[str] = (),
        *,
        whole_pods: bool = False,
    ) -> None:
        self.taken_at = taken_at or datetime.now(UTC)
        self.answers: dict[str, Any] = {}
        self.failures: dict[str, str] = {}
        self.unconverted: set[str] = set()  # The failures that a dead conversion webhook is known to have caused.
        self._cluster, self._nodes, self._whole_pods = cluster, nodes, whole_pods
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._guard = threading.Lock()
        self._finalized: dict[Kind, list[Obj]] = {}  # What `sift` saw in passing. A bundle has it only if asked for.

    def ask(self, question: str, answer: Callable[[Cluster], _Answer]) -> _Answer:
        """`question` is a path, and the answer plain data: a bundle stores the one under the other."""
        with self._guard:
            lock = self._locks[question]
        with lock:
            if question not in self.answers and question not in self.failures:
                if self._cluster is None:
                    self.failures[question] = "it is not in the bundle"
                else:
                    try:
                        self.answers[question] = answer(self._cluster)
                    except (Unreadable, ApiError, ValueError) as error:
                        self.failures[question] = error.reason if isinstance(error, Unreadable) else str(error)
                        self.unconverted |= {question} if isinstance(error, ConverterDown) else set()
        if question in self.failures:
            raise (ConverterDown if question in self.unconverted else Unreadable)(question, self.failures[question])
        return cast(_Answer, self.answers[question])

    def each(self, kind: Kind, namespace: str = "", *, labels: str = "", metadata_only: bool = False) -> Iterator[Obj]:
        if not kinds.is_built_in(kind):
            # At the storage version, which needs neither a converter nor an aggregated API of the same group.
            stored = [each for each in map(stored_kind, self.each(kinds.CRD)) if each == kind]
            if not stored:
                return
            kind = stored[0]
        everywhere = f"objects/{kind.key}"
        if namespace and everywhere not in self.answers:
            listed = self.ask(f"namespaces/{namespace}/{kind.key}", partial(self._list, kind, namespace))
        else:
            listed = self.ask(everywhere, partial(self._list, kind, ""))
        terms = [term.partition("=") for term in labels.split(",") if term]
        for obj in listed:
            if namespace in ("", namespace_of(obj)) and all(_has_label(obj, *term) for term in terms):
                yield obj

    def get(self, ref: Ref, *, metadata_only: bool = False) -> Obj | None:
        return next((obj for obj in self.each(ref.kind, ref.namespace) if name_of(obj) == ref.name), None)

    def sift(self, kind: Kind, wanted: Callable[[Obj], bool]) -> list[Obj]:
        """The metadata of the wanted objects. The others are dropped page by page."""

        def sifted(cluster: Cluster) -> list[Obj]:
            kept, finalized = [], []
            for obj in cluster.each(kind, metadata_only=True):
                if finalizers_of(obj):
                    finalized.append({**obj, "metadata": _only(obj["metadata"], *_DELETION_FIELDS)})
                if wanted(obj):
                    kept.append(_trimmed(obj))
            self._finalized[kind] = finalized
            return kept

        return self.ask(f"metadata/{kind.key}", sifted)

    def with_finalizers(self, kind: Kind) -> list[Obj]:
        """The names and finalizers of the objects that have any. The kind must have been sifted, and is not reread."""
        return self.ask(f"probes/finalizers/{kind.key}", lambda cluster: self._finalized.get(kind, []))

    def _list(self, kind: Kind, namespace: str, cluster: Cluster) -> list[Obj]:
        size = {kinds.CRD: _CRD_PAGE, kinds.NODE: _NODE_PAGE}.get(kind, 500)
        listed = map(_trimmed, filter(self._is_in_scope, cluster.each(kind, namespace, page_size=size)))
        return list(map(_lean_pod, listed) if kind == kinds.POD and not self._whole_pods else listed)

    def _is_in_scope(self, obj: Obj) -> bool:
        """With `nodes`, the other nodes and their agents are left out."""
        if self._nodes and Kind.of(obj) == kinds.NODE:
            return name_of(obj) in self._nodes
        if self._nodes and Kind.of(obj) == kinds.POD and any(o["kind"] == "DaemonSet" for o in owners_of(obj)):
            return dig(obj, "spec", "nodeName") in self._nodes
        return True


def _has_label(obj: Obj, key: str, equals: str, value: str) -> bool:
    return labels_of(obj).get(key) == value if equals else key in labels_of(obj)


def _only(obj: Obj, *keys: str) -> Obj:
    return {key: obj[key] for key in keys if key in obj}


def _lean_pod(pod: Obj) -> Obj:
    """An add-on has several pods on every node, so they are most of what a diagnosis holds."""
    spec, status = _only(pod["spec"], "nodeName", "serviceAccountName"), _only(pod["status"], "phase", "conditions")
    for key in ("initContainers", "containers"):
        spec[key] = [_only(each, "name", "image", "command", "args") for each in pod["spec"].get(key, [])]
    for key in ("initContainerStatuses", "containerStatuses"):
        status[key] = [_only(each, "name", "ready", "state", "restartCount") for each in pod["status"].get(key, [])]
    return {**pod, "spec": spec, "status": status}


def _trimmed(obj: Obj) -> Obj:
    """Without the bulk that no check reads."""
    metadata = obj["metadata"]
    entries = metadata.pop("managedFields", None) or []
    managers = {entry.get("manager", "") for entry in entries}
    (metadata.get("annotations") or {}).pop(_LAST_APPLIED, None)
    kind = Kind.of(obj)
    if kind == kinds.CLUSTER_ROLE:
        metadata["managedFields"] = [{"manager": manager} for manager in sorted(managers)]
    elif kind == kinds.NODE:
        obj.get("status", {}).pop("images", None)
        # Who set a label or a cordon tells an add-on's from a node pool's or an administrator's.
        metadata["managedFields"] = [
            {"manager": entry.get("manager", ""), "time": entry.get("time", ""), "fieldsV1": fields}
            for entry in entries
            if (fields := _marks_among(entry.get("fieldsV1", {})))
        ]
    elif kind == kinds.CONTROLLER_REVISION:
        obj.pop("data", None)
    elif kind == kinds.CRD:
        for version in dig(obj, "spec", "versions", default=[]):
            version.pop("schema", None)
    return obj


def _marks_among(fields: Obj) -> Obj:
    wanted = (("f:metadata", "f:labels"), ("f:spec", "f:unschedulable"))
    return {top: {key: fields[top][key]} for top, key in wanted if key in fields.get(top, {})}
