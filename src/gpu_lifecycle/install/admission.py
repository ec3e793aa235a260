"""Which live workloads lack pods because the cluster refuses them, and what to do about each kind of refusal."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.install.dry_runs import POLICY, UNCALLED_WEBHOOK, WEBHOOK, reason_in, refusal_of
from gpu_lifecycle.install.priorities import BARRED, quota_for
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    condition,
    dig,
    holds,
    is_terminating,
    name_of,
    namespace_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.ownership import marking_stack
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.workloads import pod_spec, replicas
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL, SYSTEM_NAMESPACES

_MOST_DRY_RUNS = 40
_RECENT_SECONDS = 120
_LONGEST_BACKOFF_SECONDS = 1000  # A controller tries again at least this often.
# By a pattern in the API server's refusal, whose first group is `name`.
_FIXES = {
    POLICY.pattern: (
        "Have the owner of the ValidatingAdmissionPolicy {name} exempt {namespace}, for example with a "
        "`namespaceSelector` in its binding; or change the pods to meet it."
    ),
    WEBHOOK.pattern: "Have the owner of the webhook {name} exempt {namespace}, or change the pods to meet its policy.",
    UNCALLED_WEBHOOK.pattern: "Fix the webhook {name} so that it responds.",
    "violates PodSecurity": f"Node agents need host access: label {{namespace}} `{ENFORCE_LABEL}=privileged`.",
    "security context constraint": "Grant the pods' ServiceAccount a SecurityContextConstraints that admits them.",
    BARRED: "The cluster admits this priority class only where a ResourceQuota selects it. Create this one, or list "
    "it in the add-on's `objects`: {quota}",
    "failed quota": (
        "The ResourceQuota in {namespace} requires these requests or limits. Set them on the pods, or add a "
        "LimitRange with defaults."
    ),
    "quota": "Raise the ResourceQuota in {namespace}, or give the pods another priority class or smaller requests.",
    "usage per (?:Container|Pod)|limit to request ratio": "Fit the pods' resources to the LimitRange in {namespace}.",
    "error looking up service account": "Create the ServiceAccount, or upgrade the release that had it.",
    r"no PriorityClass with name (\S+)": "Create the PriorityClass {name}, or list it in the add-on's `objects`.",
    'RuntimeClass "([^"]+)" not found': "Create the RuntimeClass {name}, or clear `runtimeClassName`.",
    "": "Change the pods' settings to meet that requirement, or exempt {namespace} from the policy that refuses them.",
}


@dataclass(frozen=True, order=True)
class Refusal:
    """Why the pods of some workloads in one namespace are refused, and how that is known."""

    namespace: str
    reason: str
    evidence: str
    severity: Severity


def lacks_pods(workload: Obj) -> bool:
    status = workload.get("status", {})
    if Kind.of(workload) == kinds.DAEMON_SET:
        # Its controller writes no status for as long as every pod is refused.
        is_unseen = status.get("observedGeneration", 0) < workload["metadata"].get("generation", 0)
        return bool(is_unseen or status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0))
    # In a rollout, the old pods make up the number.
    return bool(status.get("replicas", 0) < replicas(workload) or _complaint(workload))


def refused_workloads(cluster: Cluster, namespace: str) -> list[Finding]:
    """The workloads there that lack pods for a refusal. It is a warning where that may pass by itself.

    In a namespace that the whole cluster shares, only a stack's workloads count.
    """
    snapshot = Snapshot(cluster)
    suspects = [
        workload
        for kind in kinds.LONG_RUNNING
        for workload in snapshot.each(kind, namespace)
        if lacks_pods(workload)
        and not is_terminating(workload)
        and (namespace not in SYSTEM_NAMESPACES or marking_stack(workload))
    ]
    return [pods_refused(found, each.reason, each.severity) for each, found in refusals(snapshot, suspects).items()]


def refusals(snapshot: Snapshot, suspects: Sequence[Obj]) -> dict[Refusal, list[Obj]]:
    """The suspects whose pods are refused, by refusal. Dry runs are few, so the ones that matter most come first."""
    for skipped in suspects[_MOST_DRY_RUNS:]:
        snapshot.failures[_question(skipped)] = f"only {_MOST_DRY_RUNS} dry runs are tried in one run"
    grouped: dict[Refusal, list[Obj]] = defaultdict(list)
    for workload, refusal in zip(suspects, concurrently(lambda obj: _refusal(snapshot, obj), suspects), strict=True):
        if refusal:
            grouped[refusal].append(workload)
    return dict(sorted(grouped.items()))


def pods_refused(workloads: Sequence[Obj], refusal: str, severity: Severity = Severity.BLOCKER) -> Finding:
    classes = {pod_spec(workload).get("priorityClassName", "") for workload in workloads} - {""}
    subject = Ref.of(workloads[0]) if len(workloads) == 1 else count(len(workloads), "workload")
    fix = fix_for(refusal, namespace_of(workloads[0]), sorted(classes))
    summary = f"The cluster refuses the pods of {subject}"
    return Finding("pods-refused", summary, refusal, fix, refs(workloads), severity=severity)


def fix_for(refusal: str, namespace: str, classes: Sequence[str]) -> str:
    match, fix = next((match, fix) for pattern, fix in _FIXES.items() if (match := re.search(pattern, refusal)))
    quota = json.dumps(quota_for(namespace, classes))
    return fix.format(namespace=namespace, name=next(iter(match.groups()), ""), quota=quota)


def _question(workload: Obj) -> str:
    return f"dry-runs/{Ref.of(workload).key}"


def _refusal(snapshot: Snapshot, workload: Obj) -> Refusal | None:
    """A dry run is made as another user than the controller, and for no node. So the controller's word counts too."""
    tried = None
    with suppress(Unreadable):
        tried = snapshot.ask(_question(workload), lambda cluster: refusal_of(cluster, workload))
    reason, evidence, is_current = tried, "a dry run of its pod is refused", True
    if not reason:
        message, age = _last_failure(snapshot, workload)
        reason, evidence = reason_in(message, workload), "its controller's last attempt was refused"
        # After a fix, a controller can take a quarter of an hour to try again.
        is_current = tried is None or age < _RECENT_SECONDS
        evidence += "" if is_current else ", but a dry run passes now, so it may only be waiting to try again"
    is_lasting = is_current and not UNCALLED_WEBHOOK.search(reason)
    severity = Severity.BLOCKER if is_lasting else Severity.WARNING
    return Refusal(namespace_of(workload), reason, evidence, severity) if reason else None


def _last_failure(snapshot: Snapshot, workload: Obj) -> tuple[str, float]:
    """What its controller last reported of a failed create, and how many seconds ago."""

    def is_its(event: Obj) -> bool:
        subject = event.get("involvedObject", {})
        is_its_set = subject.get("kind") == "ReplicaSet" and subject["name"].rpartition("-")[0] == name_of(workload)
        return subject.get("uid") == uid_of(workload) or bool(is_its_set and _complaint(workload))

    def age(event: Obj) -> float:
        stamp = event.get("lastTimestamp") or dig(event, "series", "lastObservedTime") or event.get("eventTime")
        return (
            snapshot.taken_at - datetime.fromisoformat(stamp or event["metadata"]["creationTimestamp"])
        ).total_seconds()

    with suppress(Unreadable):
        events = snapshot.each(kinds.EVENT, namespace_of(workload))
        last = min((e for e in events if e.get("reason") == "FailedCreate" and is_its(e)), key=age, default=None)
        if last and age(last) < _LONGEST_BACKOFF_SECONDS + _RECENT_SECONDS:
            return last.get("message", ""), age(last)
    return _complaint(workload), float("inf")


def _complaint(workload: Obj) -> str:
    """A Deployment's own account of a pod or ReplicaSet that it could not create."""
    failure, progress = condition(workload, "ReplicaFailure"), condition(workload, "Progressing")
    if holds(workload, "ReplicaFailure") and failure.get("reason") == "FailedCreate":
        return str(failure.get("message", ""))
    return str(progress.get("message", "")) if progress.get("reason") == "ReplicaSetCreateError" else ""
