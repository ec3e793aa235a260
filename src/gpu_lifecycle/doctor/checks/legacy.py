"""Objects that an add-on's earlier version made, and that its present one neither uses nor removes."""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG, kueue
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Action, Problem, Remedy
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import is_terminating, name_of, namespace_of, refs
from gpu_lifecycle.model.text import count, some


def orphans(diagnosis: Diagnosis) -> Iterator[Problem]:
    for entry in CATALOG.values():
        namespaces = frozenset(map(namespace_of, diagnosis.controllers(entry)))
        found = (
            [obj for obj in entry.upgrades.orphans(diagnosis.snapshot) if not is_terminating(obj)] if namespaces else []
        )
        if not found:
            continue
        queues = kueue.CLUSTER_QUEUE.among(found)
        workloads = list(diagnosis.snapshot.each(kueue.WORKLOAD)) if queues else []
        drains = [
            Remedy(Action.DRAIN, queue, f"this evicts {some(admitted, 100)}", namespaces)
            for queue in queues
            if (admitted := refs(each for each in workloads if kueue.holding_queue(each) == name_of(queue)))
        ]
        deletions = [Remedy(Action.DELETE, obj, f"an earlier {entry.name} left it", namespaces) for obj in found]
        finding = Finding(
            "legacy-orphans",
            f"An earlier {entry.name} left {count(len(found), 'object')}",
            cause="The present version has other names for them. Work sent to them bypasses its quota.",
            fix="Remove them with `gpu-lifecycle repair --only legacy-orphans`.",
            objects=refs(found),
            addon=entry.name,
            severity=Severity.WARNING,
        )
        risks = (
            kueue.admitted_work(diagnosis.snapshot, entry.name, set(map(name_of, queues)).__contains__)
            if drains
            else []
        )
        # Nothing is deleted until every queue is empty, so that a drain which fails leaves them all whole.
        yield Problem(
            finding, remedies=tuple(drains or deletions), namespaces=namespaces, on_request=True, risks=tuple(risks)
        )
