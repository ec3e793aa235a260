"""This module gives the simulated pods their view of the cluster."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path

import trustme

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.objects import Kind, Obj, Ref, holds, namespace_of, uid_of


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

    def all(self, kind: Kind, namespace: str = "") -> list[Obj]:
        return [obj for _, obj in sorted(self._copy(kind).items()) if namespace in ("", namespace_of(obj))]

    def get(self, ref: Ref) -> Obj | None:
        return self._copy(ref.kind).get(ref)

    def serves(self, kind: Kind) -> bool:
        crds = self._copy(kinds.CRD).values()
        return any(stored_kind(crd) == kind and holds(crd, "Established") for crd in crds)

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
                    self.changed.set()
            except ClusterError:
                time.sleep(0.2)
        with self._lock:
            self._copies.pop(kind, None)
            self._watched.discard(kind)
        self.changed.set()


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
    }
