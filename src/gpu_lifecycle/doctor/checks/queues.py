"""Queues that admit no work."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Problem, is_blocked
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, condition, holds, name_of, namespace_of, refs
from gpu_lifecycle.model.text import count, some


def queues_by_kind(diagnosis: Diagnosis, entry: Entry) -> Iterator[tuple[Kind, list[Obj]]]:
    for kind in entry.checks.active_kinds if diagnosis.homes(entry) else ():
        if queues := [obj for obj in diagnosis.snapshot.each(kind) if not diagnosis.is_leaving(obj)]:
            yield kind, queues


def inactive_queues(diagnosis: Diagnosis, known: Sequence[Problem]) -> Iterator[Problem]:
    for entry in CATALOG.values():
        homes = diagnosis.homes(entry)
        for kind, queues in () if is_blocked(homes, known) else queues_by_kind(diagnosis, entry):
            idle = [queue for queue in queues if not holds(queue, "Active")]
            reasons = (f"{name_of(queue)} ({condition(queue, 'Active').get('reason', 'no status')})" for queue in idle)
            finding = Finding(
                "inactive-queue",
                f"No workloads are admitted by {count(len(idle), kind.name)} of {len(queues)}",
                cause=f"Not active: {some(reasons, 3)}.",
                fix="Read their `Active` condition, which says what they lack.",
                objects=refs(idle),
                addon=entry.name,
                # One tenant's queue that is on hold does not stop the others.
                severity=Severity.BLOCKER if len(idle) == len(queues) else Severity.WARNING,
            )
            places = homes | set(filter(None, map(namespace_of, idle)))
            yield from (Problem(each, namespaces=places) for each in finding.if_any_objects())
