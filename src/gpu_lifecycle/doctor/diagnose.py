"""Running every check, and saying what could not be checked."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.doctor.checks import deletions, helm, legacy, nodes, orphans, pods, registrations, rollouts
from gpu_lifecycle.doctor.diagnosis import Criteria, Exam
from gpu_lifecycle.doctor.problems import UNCHECKED, Wedge
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.text import count, some

# Causes before what they cause.
_CHECKS = (
    registrations.apiservices,
    registrations.webhooks,
    registrations.converters,
    deletions.finalizers,
    rollouts.stale_replica_sets,
    rollouts.stopped_controllers,
    helm.releases_and_hooks,
    orphans.stale_ownership,
    orphans.ghosts,
    pods.refused_pods,
    pods.addon_health,
    nodes.residue,
    legacy.orphans,
)


def diagnose(snapshot: Snapshot, criteria: Criteria) -> list[Wedge]:
    """Blockers first."""
    exam = Exam(snapshot, criteria)

    def run(check: Callable[[Exam], Iterator[Wedge]]) -> list[Wedge]:
        found: list[Wedge] = []
        with suppress(Unreadable):
            for wedge in check(exam):
                found.append(wedge)  # One by one, to keep what came before a read that failed.
        return found

    wedges = [wedge for found in concurrently(run, _CHECKS) for wedge in found]
    wedges = [wedge for wedge in wedges if not _is_symptom(wedge, wedges)]
    with suppress(Unreadable):
        wedges += list(deletions.unexplained(exam, wedges))
    wedges += map(Wedge, unchecked(snapshot))
    return sorted(wedges, key=lambda wedge: list(Severity).index(wedge.finding.severity))


def _is_symptom(wedge: Wedge, wedges: list[Wedge]) -> bool:
    finding = wedge.finding
    causes = (other for other in wedges if other.finding.blocks and other.finding.id != finding.id)
    if finding.id == "unhealthy-pod":
        return any(set(finding.objects) <= set(other.finding.objects) for other in causes)
    is_vague = finding.id == "vendor-not-ready" and not finding.objects
    return is_vague and any(other.concerns(name) for other in causes for name in wedge.namespaces)


def unchecked(snapshot: Snapshot) -> Iterator[Finding]:
    """A missing log takes evidence from a finding, and hides none."""
    groups: dict[bool, list[str]] = defaultdict(list)
    for question, reason in sorted(snapshot.failures.items()):
        if not question.startswith("logs/"):
            groups["is forbidden" in reason].append(question)
    for is_forbidden, questions in sorted(groups.items()):
        subjects = sorted({question.removeprefix("objects/").removeprefix("metadata/") for question in questions})
        yield Finding(
            UNCHECKED,
            f"{count(len(subjects), 'read')} {'was not allowed' if is_forbidden else 'failed'}: {some(subjects, 8)}",
            cause=f"For example: {snapshot.failures[questions[0]]}",
            fix="Run as a user who may list them. No check that needs them was made."
            if is_forbidden
            else "Mend the other findings, then run again. No check that needs them was made.",
            severity=Severity.WARNING,
        )
