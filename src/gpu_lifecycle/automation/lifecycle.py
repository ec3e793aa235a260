"""`up` and `destroy` check the stack, show the steps, ask, and then run Pulumi."""

from pathlib import Path

from gpu_lifecycle.automation.destroy_plan import clear_teardown
from gpu_lifecycle.automation.engine import Engine, Request
from gpu_lifecycle.automation.plans import REFRESHED, fingerprint, read_fingerprint, require_fresh
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.automation.restorations import with_restoring_steps
from gpu_lifecycle.automation.steps import summary_lines
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.ordering.rules import ADVISORY


def up(request: Request, report: Report, *, refresh: bool = False, saved_plan: Path | None = None) -> None:
    saved = read_fingerprint(saved_plan) if saved_plan else None
    refresh = refresh or REFRESHED in (saved or ())
    engine = Engine.for_update(request, report)
    preview = engine.preview(refresh=refresh)
    report.steps = preview.steps
    if saved:
        require_fresh(saved, fingerprint(request, preview, report))
    has_drift = any(finding.id == "drift" for finding in report.findings)
    remark = " The edits above stay until you run `gpu-lifecycle up --refresh`." if has_drift else ""
    if not preview.pending:
        say(f"Stack {request.stack} has no changes for cluster {report.cluster}.{remark}")
        return
    lines = summary_lines(with_restoring_steps(report.steps, report.findings)) or ["  only Pulumi's state changes"]
    say("\n".join([f"Stack {request.stack} on cluster {report.cluster}:", *lines]))
    for finding in (finding for finding in report.findings if finding.id == ADVISORY):
        say(finding.text())
    if request.confirm(f"Change cluster {report.cluster}?"):
        engine.up(report.object_count, refresh=refresh)
        report.applied = True
        say(f"Stack {request.stack} is applied to cluster {report.cluster}.{remark}")


def destroy(request: Request, report: Report) -> None:
    engine = Engine(request, report)
    stored = engine.stored()
    if not stored.resources:
        say(
            f"Stack {request.stack} has no resources. If its state was lost, `gpu-lifecycle reset --lost-stack` "
            "removes its objects."
        )
        return
    clear_teardown(request, stored, report)
    say("\n".join([f"Stack {request.stack} on cluster {report.cluster}:", *summary_lines(report.steps, removing=True)]))
    for finding in report.findings:
        say(finding.text())
    if request.confirm(f"Remove all of this from cluster {report.cluster}?"):
        engine.destroy(report.object_count)
        report.applied = True
        say(f"Stack {request.stack} is removed from cluster {report.cluster}.")
