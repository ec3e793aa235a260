"""A plan opens with one line per add-on that says what its changes mean."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.automation.changes import VERSION_FIELD, Change
from gpu_lifecycle.automation.steps import start_order, tally
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.text import count

_WORKLOADS = {kind.name for kind in kinds.WORKLOADS}


def headlines(changes: Sequence[Change], findings: Sequence[Finding]) -> list[str]:
    lines = []
    for install in sorted({change.step.install for change in changes} - {""}, key=start_order):
        own = [change for change in changes if change.step.install == install]
        found = [finding for finding in findings if finding.addon == install]
        parts = [*_rollout(install, own, found), *(each.summary for each in found if each.id == "adoption-changes")]
        if restarts := sum(bool(change.restarts) and _kind(change) in _WORKLOADS for change in own):
            parts.append(f"the pods of {count(restarts, 'workload')} restart")
        if versions := _versions(install, own):
            lines.append("; ".join([f"{install} {versions}", *parts]))
        else:
            lines.append("; ".join([f"{install}: {tally(change.step.operation for change in own)}", *parts]))
    return lines


def _kind(change: Change) -> str:
    return change.step.subject.partition(" ")[0]


def _versions(install: str, changes: Sequence[Change]) -> str:
    """The stamp reads `ADDON VERSION`, and a subchart bears its parent's."""
    for field in (field for change in changes for field in change.fields if field.path == VERSION_FIELD):
        if field.before and field.after:
            old, new = (str(stamp).removeprefix(f"{install} ") for stamp in (field.before, field.after))
            return f"{old} -> {new}" if " " not in old + new else f"(of {old} -> {new})"
    return ""


def _rollout(install: str, changes: Sequence[Change], findings: Sequence[Finding]) -> Iterator[str]:
    if not (rollout := CATALOG[install].upgrades.rollout):
        return
    drivers = {
        f"{field.before or 'default'} -> {field.after or 'default'}"
        for change in changes
        for field in change.fields
        if rollout.version_fields.get(_kind(change)) == field.path
    }
    what = f"driver {', '.join(sorted(drivers))}" if drivers else f"{rollout.subject} restarts"
    if reached := {ref for finding in findings if finding.id == "driver-rollout" for ref in finding.objects}:
        nodes, pods = (sum(ref.kind == kind for ref in reached) for kind in (kinds.NODE, kinds.POD))
        users = count(pods, "GPU pod" if CATALOG[install].checks.gpus else "pod")
        yield f"{what} on {count(nodes, 'node')}, interrupting {users}"
    elif drivers:
        yield what
