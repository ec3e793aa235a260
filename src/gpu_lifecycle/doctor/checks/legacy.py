"""Objects that an add-on's earlier version made, and that its present one neither uses nor removes."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog import CATALOG, queue_drains
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Action, Problem, Remedy, is_blocked
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Ref, is_terminating, namespace_of, refs
from gpu_lifecycle.model.results import Status
from gpu_lifecycle.model.text import count, some


def orphans(diagnosis: Diagnosis) -> Iterator[Problem]:
    for entry in CATALOG.values():
        namespaces = frozenset(map(namespace_of, diagnosis.controllers(entry)))
        found = (
            [obj for obj in entry.upgrades.orphans(diagnosis.snapshot) if not is_terminating(obj)] if namespaces else []
        )
        if not found:
            continue
        busy = queue_drains.occupants(diagnosis.snapshot, found)
        drains = [
            Remedy(Action.DRAIN, obj, f"this evicts {some(busy[Ref.of(obj)], 100)}", namespaces)
            for obj in found
            if Ref.of(obj) in busy
        ]
        deletions = [
            Remedy(Action.DELETE, obj, f"an earlier version of {entry.name} left it", namespaces) for obj in found
        ]
        finding = Finding(
            "legacy-orphans",
            f"An earlier version of {entry.name} left {count(len(found), 'object')} behind",
            cause="The current version uses other names for them. Workloads sent to them bypass its quota.",
            fix="Remove them with `gpu-lifecycle repair --only legacy-orphans`.",
            objects=refs(found),
            addon=entry.name,
            severity=Severity.WARNING,
        )
        risks = queue_drains.evictions(diagnosis.snapshot, entry.name, list(busy))
        # Nothing is deleted until every queue is empty, so that a drain which fails leaves them all whole.
        yield Problem(
            finding, remedies=tuple(drains or deletions), namespaces=namespaces, on_request=True, risks=tuple(risks)
        )


def unfinished_migrations(diagnosis: Diagnosis, known: Sequence[Problem]) -> Iterator[Problem]:
    for entry in CATALOG.values():
        if (homes := diagnosis.homes(entry)) and not is_blocked(homes, known):
            for claim in entry.upgrades.confirmations(diagnosis.snapshot):
                if claim.status is Status.FAILED:
                    summary, cause = (
                        f"{entry.name} is not in the state that its version requires",
                        f"Expected: {claim.subject}.",
                    )
                    finding = Finding("migration-incomplete", summary, cause, claim.fix, claim.objects, entry.name)
                    yield Problem(finding, namespaces=homes)
