"""Running every check, and saying what could not be checked."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.doctor.checks import (
    answers,
    certificates,
    controllers,
    deletions,
    gpus,
    helm,
    legacy,
    nodes,
    orphans,
    pods,
    queues,
    refusals,
    registrations,
    rollouts,
)
from gpu_lifecycle.doctor.diagnosis import Criteria, Diagnosis
from gpu_lifecycle.doctor.problems import UNCHECKED, Problem
from gpu_lifecycle.install.dry_runs import UNCALLED_WEBHOOK
from gpu_lifecycle.install.troubles import TROUBLE_IDS
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.text import count, some

# Causes before what they cause.
_CHECKS = (
    registrations.apiservices,
    registrations.webhooks,
    registrations.converters,
    certificates.bad_certificates,
    deletions.finalizers,
    deletions.orphaned_finalizers,
    rollouts.stale_replica_sets,
    rollouts.stopped_controllers,
    helm.releases_and_hooks,
    orphans.stale_ownership,
    orphans.ghosts,
    refusals.refused_pods,
    nodes.vendor_troubles,
    pods.addon_health,
    nodes.residue,
    legacy.orphans,
)
# Whether what is installed works. Each check sees what was found before it, and does not say that again.
_OUTAGES = (
    controllers.missing_controllers,
    controllers.scaled_down,
    gpus.incidents,
    gpus.nothing_usable,
    gpus.no_gpu_node,
    answers.silent_backends,
    queues.inactive_queues,
    legacy.unfinished_migrations,
)


def diagnose(snapshot: Snapshot, criteria: Criteria) -> list[Problem]:
    """Return all that `doctor`, `verify` and `bundle` report, blockers first."""
    return examine(Diagnosis(snapshot, criteria))


def examine(diagnosis: Diagnosis) -> list[Problem]:
    problems = _root_causes(diagnosis)
    for check in _OUTAGES:
        problems += _until_unreadable(check(diagnosis, problems))
    return _report(diagnosis.snapshot, problems)


def diagnose_for_repair(snapshot: Snapshot, criteria: Criteria) -> list[Problem]:
    """Leave out the outages. No step mends one, so they must not decide how a repair ends."""
    return _report(snapshot, _root_causes(Diagnosis(snapshot, criteria)))


def _root_causes(diagnosis: Diagnosis) -> list[Problem]:
    batches = concurrently(lambda check: _until_unreadable(check(diagnosis)), _CHECKS)
    problems = [problem for found in batches for problem in found]
    problems = [problem for problem in problems if not _is_symptom(problem, problems)]
    with suppress(Unreadable):
        problems += list(deletions.unexplained(diagnosis, problems))
    return problems


def _until_unreadable(problems: Iterator[Problem]) -> list[Problem]:
    found: list[Problem] = []
    with suppress(Unreadable):
        for problem in problems:
            found.append(problem)  # One by one, to keep what came before a read that failed.
    return found


def _report(snapshot: Snapshot, problems: list[Problem]) -> list[Problem]:
    everything = [*problems, *map(Problem, unchecked(snapshot))]
    return sorted(everything, key=lambda problem: list(Severity).index(problem.finding.severity))


def _is_symptom(problem: Problem, problems: list[Problem]) -> bool:
    finding = problem.finding
    causes = (other for other in problems if other.finding.blocks and other.finding.id != finding.id)
    if finding.id == "unhealthy-pod":
        return any(set(finding.objects) <= set(other.finding.objects) for other in causes)
    if finding.id == "vendor-not-ready" and any(_explains(other.finding, finding.addon) for other in problems):
        return True
    if hook := finding.id == "pods-refused" and UNCALLED_WEBHOOK.search(finding.cause):
        return any(hook[1] in other.webhooks for other in problems)
    if (
        finding.id == "stuck-finalizer"
        and not finding.addon
        and set(finding.objects) <= {ref for other in problems for ref in other.uncollected}
    ):
        return True
    is_vague = finding.id == "vendor-not-ready" and not finding.objects
    return is_vague and any(other.concerns(name) for other in causes for name in problem.namespaces)


def _explains(finding: Finding, addon: str) -> bool:
    return finding.blocks and finding.addon == addon and finding.id in TROUBLE_IDS


def unchecked(snapshot: Snapshot) -> Iterator[Finding]:
    """A missing log takes evidence from a finding, and hides none. A bundle from before a probe existed is whole."""
    groups: dict[bool, list[str]] = defaultdict(list)
    for question, reason in sorted(snapshot.failures.items()):
        if not question.startswith("logs/") and not (question.startswith("probes/") and "in the bundle" in reason):
            groups["is forbidden" in reason].append(question)
    for is_forbidden, questions in sorted(groups.items()):
        subjects = sorted({question.removeprefix("objects/").removeprefix("metadata/") for question in questions})
        yield Finding(
            UNCHECKED,
            f"{count(len(subjects), 'read')} {'was not allowed' if is_forbidden else 'failed'}: {some(subjects, 8)}",
            cause=f"For example: {snapshot.failures[questions[0]]}",
            fix="Run as a user who may list them. The checks that need them were skipped."
            if is_forbidden
            else "Fix the other findings, then run again. The checks that need these reads were skipped.",
            severity=Severity.WARNING,
        )
