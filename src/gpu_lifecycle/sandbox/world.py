"""This module gives the simulated pods their view of the cluster."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import trustme

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.objects import Kind, Obj, Ref, holds, name_of, namespace_of, uid_of

_CATCH_UP_SECONDS = 2


class NotYetKnown(Exception):
    """This is raised for a kind that has not been listed yet. Acting as if it had no objects would be wrong."""


class World:
    """The world is a cache of the cluster, like an informer's. It watches each kind from its first use."""

    def __init__(self, cluster: Cluster, authority: trustme.CA, folder: Path) -> None:
        self.cluster, self.authority, self.folder = cluster, authority, folder
        self.changed = threading.Event()
        self._copies: dict[Kind, dict[Ref, Obj]] = {}
        self._watched: set[Kind] = set()
        self._lock = threading.Lock()
        self._seen: dict[Kind, int] = {}
        self._written: dict[Kind, int] = {}
        self._news = threading.Condition()

    def all(self, kind: Kind, namespace: str = "") -> list[Obj]:
        return [obj for _, obj in sorted(self._copy(kind).items()) if namespace in ("", namespace_of(obj))]

    def get(self, ref: Ref) -> Obj | None:
        return self._copy(ref.kind).get(ref)

    def serves(self, kind: Kind) -> bool:
        crds = self._copy(kinds.CRD).values()
        return any(stored_kind(crd) == kind and holds(crd, "Established") for crd in crds)

    def require(self, wanted: Iterable[Kind]) -> None:
        """Start to watch all these kinds at once, so that a step is not cut short at the first use of each."""
        listed = list(wanted)
        for kind in listed:
            with suppress(NotYetKnown):
                self._copy(kind)
        for kind in listed:
            self._copy(kind)

    def expect(self, written: Obj) -> Obj:
        """Note the answer to a write, for `catch_up`."""
        kind = Kind.of(written)
        self._written[kind] = max(self._written.get(kind, 0), _revision(written))
        return written

    def catch_up(self) -> None:
        """Wait until the cache shows the programs' own writes, so that none takes a step twice."""
        written, self._written = self._written, {}

        def has_all() -> bool:
            return all(self._seen.get(kind, 0) >= written[kind] for kind in written if kind in self._copies)

        with self._news:
            self._news.wait_for(has_all, _CATCH_UP_SECONDS)

    def evict(self, pod: Obj) -> None:
        """Ask to evict a pod. A disruption budget may refuse for now."""
        options = {"preconditions": {"uid": uid_of(pod)}}
        eviction = Kind("policy", "Eviction").new(name_of(pod), namespace_of(pod), deleteOptions=options)
        path = f"/api/v1/namespaces/{namespace_of(pod)}/pods/{name_of(pod)}/eviction"
        try:
            self.cluster.transport.request("POST", path, eviction, retry=False)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS):
                raise

    def _copy(self, kind: Kind) -> dict[Ref, Obj]:
        if not kinds.is_built_in(kind) and not self.serves(kind):
            return {}
        with self._lock:
            if kind not in self._watched:
                self._watched.add(kind)
                threading.Thread(target=self._follow, args=(kind,), daemon=True).start()
        copy = self._copies.get(kind)
        if copy is None:
            raise NotYetKnown(kind.key)
        return copy

    def _follow(self, kind: Kind) -> None:
        while kinds.is_built_in(kind) or self.serves(kind):
            try:
                if not kinds.is_built_in(kind):
                    self.cluster.rediscover()
                copy: dict[Ref, Obj] = {}
                for events in self.cluster.watch(kind):
                    # Replaced, never changed in place: other threads read it.
                    copy = self._copies[kind] = _with_events(copy, events)
                    with self._news:
                        self._seen[kind] = max([self._seen.get(kind, 0), *(_revision(obj) for _, obj in events)])
                        self._news.notify_all()
                    self.changed.set()
            except ClusterError:
                time.sleep(0.2)
        with self._lock:
            self._copies.pop(kind, None)
            self._watched.discard(kind)
        self.changed.set()


def _revision(obj: Obj) -> int:
    return int(obj["metadata"].get("resourceVersion", 0))


def _with_events(copy: dict[Ref, Obj], events: Iterable[tuple[str, Obj]]) -> dict[Ref, Obj]:
    updated = dict(copy)
    for change, obj in events:
        if change == "DELETED":
            updated.pop(Ref.of(obj), None)
        else:
            updated[Ref.of(obj)] = obj
    return updated


def owner_reference(owner: Obj) -> Obj:
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": uid_of(owner),
        "controller": True,
    }
