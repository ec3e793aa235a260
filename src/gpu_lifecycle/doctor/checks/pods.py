"""Why an add-on does not come up: pods that are sick, and what its own status says."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry, Verdict
from gpu_lifecycle.catalog.symptoms import Hint
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Problem
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import (
    Obj,
    condition,
    dig,
    holds,
    name_of,
    namespace_of,
    owners_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.redaction import scrub
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.workloads import HOPELESS, container_statuses, has_ended
from gpu_lifecycle.plan.namespaces import SYSTEM_NAMESPACES

_MOST_LOGS = 20
_LOG_LINES_READ, _LINES_SHOWN = 200, 8
_PLAIN_HINTS = (
    Hint(
        "ImagePullBackOff|ErrImagePull|InvalidImageName",
        "Its image cannot be pulled.",
        "Check the image's name and tag, the mirror and the pull secrets.",
    ),
    Hint("Unschedulable", "It cannot be scheduled on any node.", "Its events say what each node lacks."),
    Hint("FailedMount", "A volume cannot be mounted.", "Create the Secret or ConfigMap that its events name."),
)
_NO_HINT = Hint("", "gpu-lifecycle does not recognise this failure.", "Read the pod's log and events.")


@dataclass(frozen=True)
class Ailment:
    """A group of pods that fail in the same way, with the log and events of the first."""

    pods: list[Obj]
    state: str
    hint: Hint
    evidence: tuple[str, ...]
    is_lasting: bool

    def __str__(self) -> str:
        return f"{some(refs(self.pods), 2)} is {self.state}"


def addon_health(diagnosis: Diagnosis) -> Iterator[Problem]:
    by_namespace: dict[str, list[Entry]] = defaultdict(list)
    for entry, namespace in diagnosis.installs():
        by_namespace[namespace].append(entry)
    for namespace, entries in by_namespace.items():
        with suppress(Unreadable):
            yield from _namespace_health(diagnosis, namespace, entries)


def addon_pods(diagnosis: Diagnosis, namespace: str) -> list[Obj]:
    """All in an add-on's namespace. In one that the whole cluster shares, those that run a controller's image."""
    pods = [pod for pod in diagnosis.snapshot.each(kinds.POD, namespace) if not diagnosis.is_leaving(pod)]
    if namespace not in SYSTEM_NAMESPACES:
        return pods
    return [pod for pod in pods if any(entry.is_controller(pod) for entry in CATALOG.values())]


def vendor_status(diagnosis: Diagnosis, entry: Entry) -> tuple[list[Obj], Verdict]:
    resources = [
        obj
        for kind in entry.checks.status_kinds
        for obj in diagnosis.snapshot.each(kind)
        if not diagnosis.is_leaving(obj)
    ]
    return resources, entry.checks.readiness(diagnosis.snapshot, refs(resources))


def _namespace_health(diagnosis: Diagnosis, namespace: str, entries: Sequence[Entry]) -> Iterator[Problem]:
    hints = [*(hint for entry in entries for hint in entry.checks.hints), *_PLAIN_HINTS]
    ailments = _ailments(diagnosis, namespace, hints)
    roots = [ailment for ailment in ailments if not ailment.hint.follows]
    statuses = [(entry, *vendor_status(diagnosis, entry)) for entry in entries]
    unready = [(entry, resources, verdict.waiting) for entry, resources, verdict in statuses if verdict.waiting]
    # With no GPU node, a vendor can say "not ready" on a cluster that is as it should be.
    idle = [
        (entry, resources, verdict.unverified)
        for entry, resources, verdict in statuses
        if verdict.unverified and any(condition(obj, "Ready").get("status") == "False" for obj in resources)
    ]
    here = frozenset({namespace})
    for ailment in roots or ailments:
        followers = [f"{other}, and waits" for other in ailments if roots and other.hint.follows]
        finding = Finding(
            "unhealthy-pod",
            f"{count(len(ailment.pods), 'pod')} in {namespace}: {ailment.state}",
            cause=ailment.hint.cause,
            fix=ailment.hint.fix,
            objects=refs(ailment.pods),
            severity=Severity.BLOCKER if ailment.is_lasting else Severity.WARNING,
        )
        chain = (*(waiting for _, _, waiting in unready), *followers, str(ailment))
        yield Problem(finding, chain, namespaces=here, evidence=ailment.evidence)
    for entry, resources, waiting in (*unready, *idle):
        hint = next(
            (hint for hint in entry.checks.hints if not hint.follows and re.search(hint.pattern, waiting)), None
        )
        if hint or not ailments:
            since = [condition(obj, "Ready").get("lastTransitionTime") for obj in resources if not holds(obj, "Ready")]
            is_lasting = any(holds(obj, "Error") for obj in resources) or any(map(diagnosis.is_overdue, since))
            is_lasting = is_lasting and (entry, resources, waiting) in unready
            finding = Finding(
                "vendor-not-ready",
                f"{entry.name} is not ready",
                cause=hint.cause
                if hint
                else "Its pods are healthy, so it is either still rolling out or rejects its settings.",
                fix=hint.fix if hint else "Read the status message above, and the controller's log.",
                objects=refs(resources),
                addon=entry.name,
                severity=Severity.BLOCKER if is_lasting else Severity.WARNING,
            )
            yield Problem(
                finding,
                (waiting,),
                namespaces=here,
                evidence=tuple(line for obj in resources[:3] for line in _events(diagnosis, obj)),
            )


def _ailments(diagnosis: Diagnosis, namespace: str, hints: Sequence[Hint]) -> list[Ailment]:
    """One log is read for each way of being sick, however many nodes show it."""
    groups: dict[tuple[str, str, str], list[Obj]] = defaultdict(list)
    for pod in addon_pods(diagnosis, namespace):
        owner = next(iter(owners_of(pod)), {})
        # A Job tries again by itself, and a workload has replaced its evicted pods.
        is_settled = owner.get("kind") == "Job" or (owner.get("kind") == "ReplicaSet" and has_ended(pod))
        if not is_settled and (sickness := _sickness(pod)):
            groups[owner.get("uid", ""), *sickness].append(pod)

    def examine(numbered: tuple[int, tuple[str, str, str]]) -> Ailment:
        index, (_, state, container) = numbered
        pods = groups[numbered[1]]
        events = _events(diagnosis, pods[0])
        log = _last_words(diagnosis, pods[0], container) if container and index < _MOST_LOGS else []
        text = "\n".join([name_of(pods[0]), state, container, *log, *events])
        hint = next((hint for hint in hints if re.search(hint.pattern, text)), _NO_HINT)
        telling = [line for line in log[:-_LINES_SHOWN] if hint.pattern and re.search(hint.pattern, line)][-2:]
        shown = [
            f"log of {name_of(pods[0])}/{container}: {scrub(line)[:300]}" for line in (*telling, *log[-_LINES_SHOWN:])
        ]
        since = condition(pods[0], "Ready").get("lastTransitionTime") or pods[0]["metadata"]["creationTimestamp"]
        is_lasting = state.removeprefix("Init:") in (*HOPELESS, "Failed") or diagnosis.is_overdue(since)
        return Ailment(pods, state, hint, (*shown, *events), is_lasting)

    return concurrently(examine, enumerate(groups))


def _sickness(pod: Obj) -> tuple[str, str] | None:
    """Its state as kubectl shows it, and the container that is to blame."""
    status = pod.get("status", {})
    if status.get("phase") == "Succeeded" or holds(pod, "Ready"):
        return None
    inits = status.get("initContainerStatuses", [])
    for done, container in enumerate(inits):
        if not container.get("ready") and dig(container, "state", "terminated", "exitCode") != 0:
            reason = dig(container, "state", "waiting", "reason")
            state = "Init:" + (reason if reason in HOPELESS else f"{done}/{len(inits)}")
            return "Failed" if status.get("phase") == "Failed" else state, container["name"]
    for container in status.get("containerStatuses", []):
        if not container.get("ready"):
            state = dig(container, "state", "waiting", "reason", default="not ready")
            return "Failed" if status.get("phase") == "Failed" else state, container["name"]
    return condition(pod, "PodScheduled").get("reason") or status.get("phase", "Pending"), ""


def _last_words(diagnosis: Diagnosis, pod: Obj, container: str) -> list[str]:
    status = next(each for each in container_statuses(pod) if each["name"] == container)
    is_waiting = "waiting" in status.get("state", {})
    if is_waiting and not status.get("restartCount"):
        return []  # It has never run.
    with suppress(Unreadable):
        return diagnosis.log(pod, container, _LOG_LINES_READ).splitlines()
    return []


def _events(diagnosis: Diagnosis, obj: Obj) -> list[str]:
    with suppress(Unreadable):
        events = diagnosis.snapshot.each(kinds.EVENT, namespace_of(obj) or "default")
        own = [e for e in events if dig(e, "involvedObject", "uid") == uid_of(obj) and e.get("type") == "Warning"]
        own.sort(key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
        return [f"event {event.get('reason')}: {scrub(event.get('message', ''))[:300]}" for event in own[-3:]]
    return []
