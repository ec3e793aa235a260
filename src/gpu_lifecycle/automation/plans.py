"""`plan` shows what `up` would do. A saved plan has a fingerprint, by which `up --plan` checks that it still holds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpu_lifecycle.automation.changes import Change, change_of, whole_manifest
from gpu_lifecycle.automation.engine import Engine, Preview, Request
from gpu_lifecycle.automation.headlines import headlines
from gpu_lifecycle.automation.pulumi_cli import masked_settings
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.automation.restorations import restoring, with_restored_fields, with_restoring_steps
from gpu_lifecycle.automation.steps import start_order, tally
from gpu_lifecycle.charts.fetch import file_digest
from gpu_lifecycle.model.errors import ConfigError, Refused
from gpu_lifecycle.model.findings import WAIVABLE, Finding, Waiver
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.model.yamlfile import read_mapping, read_text
from gpu_lifecycle.ordering.graph import type_of
from gpu_lifecycle.program.stackfile import input_paths, is_whole_in_file
from gpu_lifecycle.review.masking import masked
from gpu_lifecycle.review.page import Section

FORMAT = 1
REFRESHED = "refreshed"  # In the fingerprint of a plan that was made with `--refresh`, and is applied with it.
_AUTONAMED = "pulumi.com/autonamed"
_STALE_CAUSES = {
    "stack": "it is for another stack",
    "cluster": "the context leads to another cluster",
    "settings": "the stack file has changed",
    "files": "a file that the stack reads has changed",
    "changes": "the steps differ",
    "waived": "the waived blockers, or their objects, differ",
}


@dataclass
class Plan(Report):
    """A plan is the report of `plan`, and what `--save` writes."""

    changes: list[Change] = field(default_factory=list)
    pending: bool = False  # Whether `up` has anything to do, if only in Pulumi's state.
    fingerprint: dict[str, str] = field(default_factory=dict)  # Empty unless the plan can be applied.

    def to_json(self) -> dict[str, Any]:
        changes = [change.to_json() for change in self.changes]
        own = {"summary": self.verdict(), "pending": self.pending, "changes": changes, "fingerprint": self.fingerprint}
        return {"format": FORMAT, **self.identity(), **own, "headlines": headlines(self.changes, self.findings)}

    def verdict(self) -> str:
        if self.changes:
            return tally(change.step.operation for change in self.changes)
        if self.blockers:
            return "its changes cannot be listed until the blockers are resolved"
        return "no object changes, but `up` has checks to run or state to store" if self.pending else "no changes"

    def sections(self) -> list[Section]:
        defaults = [finding for finding in self.findings if finding.id == "defaults-changed"]
        others = replace(self, findings=[finding for finding in self.findings if finding not in defaults])
        return [
            Section("Summary", headlines(self.changes, self.findings)),
            Section("Changed defaults", [finding.text() for finding in defaults]),
            others.finding_section(),
            *change_sections(self.changes),
        ]


def change_sections(changes: Sequence[Change]) -> list[Section]:
    def subjects(operation: str) -> list[str]:
        return [f"{c.step.install or 'stack'}: {c.step.subject}" for c in changes if c.step.operation == operation]

    restarts = [f"{change.step.subject}: {change.restarts}" for change in changes if change.restarts]
    sections = [
        Section("Deletions", subjects("delete")),
        Section("Replacements", subjects("replace")),
        Section("Pod restarts", restarts),
    ]
    for install in sorted({change.step.install for change in changes}, key=start_order):
        own = [change for change in changes if change.step.install == install]
        title = f"{install or 'stack'}: {tally(change.step.operation for change in own)}"
        lines = [line for change in own if not change.only_relabels for line in change.lines()]
        if relabelled := sum(change.only_relabels for change in own):
            lines.append(f"update {count(relabelled, 'object')}, in which only a chart or version label changes")
        sections.append(Section(title, lines, detail=True))
    return sections


def make_plan(request: Request, plan: Plan, *, refresh: bool = False) -> None:
    engine = Engine.for_update(request, plan)
    say(f"previewing stack {request.stack} on cluster {plan.cluster}")
    try:
        preview = engine.preview(refresh=refresh, echo_findings=False)
    except Refused as refusal:
        _take(request, plan, _past_blockers(request, refusal.findings, refresh=refresh))
        raise
    _take(request, plan, preview)
    plan.fingerprint = fingerprint(request, preview, plan) | ({REFRESHED: "yes"} if refresh else {})


def _take(request: Request, plan: Plan, preview: Preview) -> None:
    plan.steps, plan.pending = with_restoring_steps(preview.steps, plan.findings), preview.pending
    changes = [change_of(step) if step.urn else Change(step) for step in plan.steps if step.is_object]
    plan.changes = with_restored_fields(request, changes, plan.findings)


def _past_blockers(request: Request, blockers: Sequence[Finding], *, refresh: bool) -> Preview:
    """Preview again with the blockers waived, so that a reviewer sees their cause. A preview writes nothing."""
    if any(finding.id not in WAIVABLE for finding in blockers):
        return Preview()
    say("previewing again, to list the changes that the blockers prevent")
    lenient = replace(request, waivers=[Waiver(finding_id) for finding_id in WAIVABLE])
    try:
        return Engine(lenient, Report(request.stack)).preview(refresh=refresh, echo_findings=False)
    except Refused:
        return Preview()


def fingerprint(request: Request, preview: Preview, report: Report) -> dict[str, str]:
    """Hash what a plan depends on. Events blank secrets, so those count by their files, `secure:` ones encrypted."""

    def content(urn: str, inputs: Obj) -> Any:
        obj = inputs and masked(whole_manifest(type_of(urn), inputs))
        # Pulumi draws another name in each preview.
        return merge(obj, {"metadata": {"name": ""}}) if dig(obj, "metadata", "annotations", _AUTONAMED) else obj

    steps = [
        [step.operation, step.urn, sorted(step.changed_paths)]
        if step.is_foreign
        else [step.operation, step.urn, content(step.urn, step.before), content(step.urn, step.after)]
        for step in preview.steps
        if step.is_object
    ]
    # The edits that a run undoes are not among its steps' inputs.
    steps += [[finding.addon, finding.cause] for finding in restoring(report.findings)]
    project, stack = request.project, request.stack
    file, settings = project.stack_file(stack), masked_settings(project, stack)
    written = read_mapping(file).get("config") if file else None
    return {
        "stack": f"{project.name}/{stack}",
        "cluster": ",".join(sorted({each["uid"] for each in report.bindings})),
        "settings": digest(
            written if is_whole_in_file(project, stack) else [written, settings.model_dump(mode="json")]
        ),
        "files": _inputs_digest(input_paths(project, stack, settings)),
        "changes": digest(steps),
        "waived": digest(sorted([f.id, f.addon, *(ref.key for ref in f.objects)] for f in report.findings if f.waived)),
    }


def _inputs_digest(paths: Sequence[Path]) -> str:
    """Hash the stack's input files by their content alone, so that another checkout gives the same digest."""
    files = (file for path in paths for file in (path, *sorted(path.rglob("[!.]*"))))
    try:
        return digest([file_digest(file) for file in files if file.is_file()])
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from error


def save_plan(plan: Plan, path: Path) -> None:
    try:
        path.write_text(json.dumps(plan.to_json(), indent=2) + "\n")
    except OSError as error:
        raise ConfigError(f"Cannot write the plan to {path}: {error.strerror}. Name another file.") from error


def read_fingerprint(path: Path) -> dict[str, str]:
    again = "Create one with `gpu-lifecycle plan --save FILE`."
    try:
        saved = json.loads(read_text(path))
    except (ValueError, RecursionError):
        saved = None
    if not isinstance(saved, dict) or not isinstance(saved.get("fingerprint"), dict):
        raise ConfigError(f"{path} is not a saved plan. {again}")
    if saved.get("format") != FORMAT:
        raise ConfigError(f"{path} is a plan of format {saved.get('format')}, and this version reads {FORMAT}. {again}")
    if not saved["fingerprint"]:
        raise ConfigError(f"The plan in {path} was blocked or failed, so it cannot be applied. {again}")
    return dict(saved["fingerprint"])


def require_fresh(saved: dict[str, str], current: dict[str, str]) -> None:
    if causes := [cause for part, cause in _STALE_CAUSES.items() if saved.get(part) != current[part]]:
        finding = Finding(
            "stale-plan",
            "The saved plan no longer matches what `up` would do",
            cause=f"Since the plan was saved, {'; '.join(causes)}.",
            fix="Save a new plan, and have it reviewed.",
        )
        raise Refused([finding])
