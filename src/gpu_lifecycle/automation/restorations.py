"""This module adds to a plan the drift that its run undoes. Pulumi's steps do not show those fields."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_lifecycle.automation.changes import Change, restarts_of
from gpu_lifecycle.automation.drift import Drift, find_drift
from gpu_lifecycle.automation.engine import Request
from gpu_lifecycle.automation.steps import Step, in_order
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.review.drift import is_restorable
from gpu_lifecycle.review.fields import FieldChange


def restoring(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.id == "drift-restored"]


def with_restoring_steps(steps: Sequence[Step], findings: Sequence[Finding]) -> list[Step]:
    """An object of a built-in kind to which fields were only added has no step of its own. A guard restores it."""
    listed = {step.subject for step in steps}
    restored = (Step("update", each.addon, str(ref), True, "") for each in restoring(findings) for ref in each.objects)
    return in_order([*steps, *(step for step in restored if step.subject not in listed)])


def with_restored_fields(request: Request, changes: Sequence[Change], findings: Sequence[Finding]) -> list[Change]:
    restored = {ref for finding in restoring(findings) for ref in finding.objects}
    drift = Drift(request.stack)
    if restored:
        find_drift(request, drift)
    by_subject = {str(each.ref): each for each in drift.drifted if each.ref in restored}

    def completed(change: Change) -> Change:
        if not (found := by_subject.get(change.step.subject)):
            return change
        shown = {field.path for field in change.fields}
        # Pulumi's own step, if it names any field, has those that were changed or removed.
        edits = (e for e in found.edits if is_restorable(found.ref.kind, e) and (e.is_addition or not shown))
        undone = (FieldChange(e.change.path, e.change.after, e.change.before) for e in edits)
        fields = [*change.fields, *(field for field in undone if field.path not in shown)]
        restarts = change.restarts or restarts_of(change.step, found.ref.kind.new(found.ref.name), fields)
        return replace(change, fields=fields, notes=(), restarts=restarts)

    return list(map(completed, changes))
