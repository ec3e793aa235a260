"""This module defines the read-only view of a cluster that checks are given."""

from collections.abc import Iterator
from typing import Protocol

from gpu_lifecycle.model.objects import Kind, Obj, Ref


class Reader(Protocol):
    """A reader gets and lists a cluster's objects, and cannot write."""

    def get(self, ref: Ref, *, metadata_only: bool = False) -> Obj | None: ...

    def each(self, kind: Kind, namespace: str = "", *, labels: str = "", metadata_only: bool = False) -> Iterator[Obj]:
        """Yield every such object. There are none of a kind that the cluster does not serve."""
