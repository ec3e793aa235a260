"""Judging whether an install works. Pulumi has awaited its controllers, and this checks the rest."""

from collections.abc import Iterable, Sequence

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Verdict
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, dig, holds
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader

_UNSEEN = "has not been looked at yet"


def verdict(reader: Reader, install: str, inventory: Sequence[Ref]) -> Verdict:
    for ref in inventory:
        if ref.kind == kinds.DAEMON_SET and (lag := _lag(reader, reader.get(ref))):
            return Verdict(waiting=f"{ref} {lag}")
        if ref.kind == kinds.DEPLOYMENT and (old := _old_pods(reader.get(ref))):
            return Verdict(waiting=f"{ref} {old}")
    return CATALOG[install].readiness(reader, inventory)


def _is_unseen(workload: Obj | None) -> bool:
    seen = dig(workload, "status", "observedGeneration", default=0)
    return bool(seen < dig(workload, "metadata", "generation", default=0))


def _old_pods(deployment: Obj | None) -> str:
    """While one is left, it may be what answers, and what holds the Lease."""
    status = dig(deployment, "status", default={})
    if _is_unseen(deployment):
        return _UNSEEN
    old = status.get("replicas", 0) - status.get("updatedReplicas", 0)
    return f"still has {count(old, 'pod')} of an earlier revision" if old else ""


def _lag(reader: Reader, daemons: Obj | None) -> str:
    if daemons is None:
        return "does not exist"
    status = daemons.get("status", {})
    if _is_unseen(daemons):
        return _UNSEEN
    desired, done = status.get("desiredNumberScheduled", 0), status.get("numberReady", 0)
    if dig(daemons, "spec", "updateStrategy", "type") != "OnDelete":
        done = min(done, status.get("updatedNumberScheduled", 0))
    # A node that is down must not fail every run.
    if done < desired and (not done or done < desired - sum(not holds(n, "Ready") for n in reader.each(kinds.NODE))):
        return f"has {done} of {desired} pods ready"
    return ""


def missing_objects(cluster: Cluster, keys: Iterable[str]) -> list[Finding]:
    """Preflight has had those made again that were missing when the run began."""
    wanted = set(map(Ref.from_key, keys))
    if missing := sorted(wanted - cluster.lookup(wanted).keys()):
        finding = Finding(
            "missing-object",
            f"The cluster lacks {count(len(missing), 'object')} that Pulumi's state has",
            cause="Something deleted them during this run.",
            fix="Find out what did. The next `up` creates them again.",
            objects=tuple(missing),
        )
        return [finding]
    return []


def unverified(install: str, result: Verdict) -> list[Finding]:
    if not result.unverified:
        return []
    cause = result.unverified[0].upper() + result.unverified[1:] + "."
    summary, fix = f"{install} is installed, but could not be shown to work", "Nothing, if that is expected."
    return [Finding("unverified", summary, cause, fix, addon=install, severity=Severity.WARNING)]
