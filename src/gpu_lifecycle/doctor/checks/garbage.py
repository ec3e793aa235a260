"""What a converter that cannot be called does to garbage collection.

Before Kubernetes 1.32 the collector stops all work until it can list every kind. It tries that whenever it starts,
and whenever a kind comes or goes.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.probes import probe_converter
from gpu_lifecycle.doctor.problems import Problem
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Severity
from gpu_lifecycle.model.objects import (
    Obj,
    Ref,
    finalizers_of,
    is_terminating,
    name_of,
    owner_ref,
    owners_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.text import some

_FIXED_IN = (1, 32)
_COLLECTORS_FINALIZERS = {"foregroundDeletion", "orphan"}


def stalling_crds(diagnosis: Diagnosis, crds: Sequence[Obj]) -> list[Obj]:
    """Those that the collector cannot list, on a Kubernetes where that stalls it."""

    def is_unlistable(crd: Obj, cluster: Cluster) -> bool:
        # The collector reads a kind at its preferred version, which discovery gives first.
        preferred = [each.kind.version for each in cluster.rediscover().get(stored_kind(crd), [])[:1]]
        return bool(probe_converter(cluster, crd, preferred))

    with suppress(Unreadable):
        if crds and _is_affected(diagnosis):
            ask = diagnosis.snapshot.ask
            return [crd for crd in crds if ask(f"probes/unlistable/{name_of(crd)}", partial(is_unlistable, crd))]
    return []


def with_stalled_collector(diagnosis: Diagnosis, problem: Problem) -> Problem:
    """A converter's problem, with what waits for the collector because of it."""
    held = [obj for obj in diagnosis.terminating if _COLLECTORS_FINALIZERS.intersection(finalizers_of(obj))]
    waiting = list(refs(held))
    with suppress(Unreadable):
        waiting += map(Ref.from_key, diagnosis.snapshot.ask("probes/orphans", _orphans)["keys"])
    when = "has stalled" if waiting else "can stall"
    cause = (
        f"{problem.finding.cause} It {when} garbage collection for the whole cluster, because Kubernetes before 1.32 "
        "collects nothing while it cannot list one kind."
    )
    severity = Severity.BLOCKER if waiting else problem.finding.severity
    stall = (f"garbage collection is stalled, and has left {some(waiting, 3)}",) if waiting else ()
    return replace(
        problem,
        finding=replace(problem.finding, cause=cause, severity=severity),
        chain=(*stall, *problem.chain),
        holds=tuple(sorted({*problem.holds, *diagnosis.held_by(held)})),
        namespaces=problem.namespaces | {ref.namespace for ref in waiting},
        uncollected=refs(obj for obj in held if _COLLECTORS_FINALIZERS.issuperset(finalizers_of(obj))),
    )


def _is_affected(diagnosis: Diagnosis) -> bool:
    version = diagnosis.snapshot.ask("probes/version", lambda cluster: cluster.version())
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < _FIXED_IN


def _orphans(cluster: Cluster) -> Obj:
    """The ReplicaSets and pods whose workloads are gone. Owners are listed last, so a new one is not missed."""
    owner_kinds = (kinds.REPLICA_SET, *kinds.LONG_RUNNING)
    owned = [
        (Ref.of(obj).key, owner["uid"])
        for kind in (kinds.REPLICA_SET, kinds.POD)
        for obj in cluster.each(kind, metadata_only=True)
        for owner in owners_of(obj)[:1]
        if owner_ref(obj, owner).kind in owner_kinds and not is_terminating(obj)
    ]
    alive = {uid_of(obj) for kind in owner_kinds for obj in cluster.each(kind, metadata_only=True)}
    return {"keys": [key for key, uid in owned if uid not in alive]}
