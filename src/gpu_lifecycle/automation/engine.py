"""This module runs one stack through Pulumi's Automation API, turning events into progress and failures into errors."""

import os
import re
import shutil
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pulumi import automation

from gpu_lifecycle.automation.locks import explain_lock
from gpu_lifecycle.automation.pulumi_cli import early_settings
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.automation.steps import OPERATIONS, Step, in_order
from gpu_lifecycle.automation.stored import StoredStack
from gpu_lifecycle.automation.workspace import Command, Workspace
from gpu_lifecycle.model.errors import ConfigError, LifecycleError, ToolError
from gpu_lifecycle.model.findings import ALLOW_VARIABLE, Waiver
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.progress import REPORT_VARIABLE, say
from gpu_lifecycle.model.secret_values import revealed, with_secret_values
from gpu_lifecycle.ordering.graph import Node
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.review.masking import without_logins
from gpu_lifecycle.toolchain.locate import link_plugin, pulumi_environment

_PROGRESS_SECONDS = 5
_MARKUP = re.compile(r"<\{%.*?%\}>")
_FINDING = re.compile(r"(warning|waived|info) \[")
_POLICY_PACK = "gpu-lifecycle-policies"


class NoSuchStack(ConfigError):
    """The backend has no stack of this name."""


@dataclass
class Preview:
    """A preview holds what Pulumi says that `up` would do."""

    steps: list[Step] = field(default_factory=list)
    pending: bool = False  # Also for what is no step: a provider's settings, or `protect`.


@dataclass(frozen=True)
class Request:
    """A request names the stack that a command is about, and what its user allows."""

    project: Project
    stack: str
    confirm: Callable[[str], bool] = lambda question: False  # False ends the run with nothing changed.
    waivers: Sequence[Waiver] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


class Engine:
    """An engine runs Pulumi's operations on one stack, and adds what they find and do to a report."""

    def __init__(self, request: Request, report: Report, *, create: bool = False) -> None:
        self._report, self._name = report, request.stack
        # The Automation API looks for `pulumi` on this process's own PATH.
        os.environ.update(pulumi_environment())
        allowed = ",".join(map(str, request.waivers))
        settings = {"PULUMI_SKIP_UPDATE_CHECK": "true", ALLOW_VARIABLE: allowed, **request.variables}
        link_plugin(Path(settings["PULUMI_HOME"]) if "PULUMI_HOME" in settings else None)
        self._workspace = Workspace(work_dir=str(request.project.root), env_vars=settings, pulumi_command=Command())
        with self._failures():
            try:
                self._stack = automation.Stack.select(self._name, self._workspace)
            except automation.StackNotFoundError:
                if not create:
                    advice = "Check the name and `pulumi whoami -v`."
                    raise NoSuchStack(f"The backend has no stack '{self._name}'. {advice}") from None
                say(f"creating stack {self._name} in the backend")
                self._stack = automation.Stack.create(self._name, self._workspace)

    @classmethod
    def for_update(cls, request: Request, report: Report) -> "Engine":
        """Open a stack for `plan` or `up`. One that has a stack file is created in the backend if need be."""
        settings = early_settings(request.project, request.stack)
        report.cluster = settings.cluster.name if settings and settings.cluster else "(named by the program)"
        try:
            return cls(request, report, create=bool(request.project.stack_file(request.stack)))
        except NoSuchStack:
            request.project.require_stack_file(request.stack)
            raise

    def preview(self, *, refresh: bool = False, echo_findings: bool = True) -> Preview:
        """Preview with the policy pack. An update would run its stack policies only after the last write."""
        listener = _Listener(0, lambda _: not echo_findings)
        self._run(self._stack.preview, listener, refresh=refresh or None, policy_packs=[_policy_pack()])
        return replace(listener.preview, steps=in_order(listener.preview.steps))

    def up(self, expected_steps: int, *, refresh: bool = False) -> None:
        self._run(self._stack.up, self._listener(expected_steps), refresh=refresh or None, show_secrets=False)

    def destroy(self, expected_steps: int) -> None:
        self._run(self._stack.destroy, self._listener(expected_steps), show_secrets=False)

    def stored(self) -> StoredStack:
        with self._failures():
            return StoredStack(dict(self._stack.export_stack().deployment or {}))

    def last_run(self) -> automation.UpdateSummary | None:
        with self._failures():
            return self._stack.info(show_secrets=False)

    def _listener(self, expected_steps: int) -> "_Listener":
        """The findings so far were shown before the user confirmed."""
        shown = {finding.text().partition("\n")[0] for finding in self._report.findings}
        return _Listener(expected_steps, shown.__contains__)

    def _run(self, command: Callable[..., Any], listener: "_Listener", **options: Any) -> None:
        with self._failures(listener.errors):
            command(on_event=listener.hear, color="never", **options)

    @contextmanager
    def _failures(self, diagnostics: Sequence[str] = ()) -> Iterator[None]:
        with tempfile.NamedTemporaryFile(prefix="gpu-lifecycle-report-") as file:
            self._workspace.env_vars = {**self._workspace.env_vars, REPORT_VARIABLE: file.name}
            try:
                yield
            except automation.CommandError as error:
                raise self._report.absorb(Path(file.name)) or _explained(error, self._name, diagnostics) from error
            self._report.absorb(Path(file.name))


def _explained(error: automation.CommandError, stack: str, diagnostics: Sequence[str]) -> LifecycleError:
    if isinstance(error, automation.ConcurrentUpdateError):
        return ToolError(explain_lock(stack, str(error)))
    printed = without_logins(str(error).rpartition("stderr: ")[2].strip().removeprefix("error: "))
    if "failed to load checkpoint: EOF" in printed:
        return ToolError(
            f"Pulumi cannot read the state of stack {stack}. A killed run can leave an empty `.attrs` file beside it, "
            "in the backend's folder .pulumi/stacks. Delete that file, and keep the state itself."
        )
    reasons = "\n".join(dict.fromkeys(diagnostics)) or printed
    is_configuration = not diagnostics and re.search(r"PULUMI_[A-Z_]+ |passphrase|yaml:|config", printed)
    return (ConfigError if is_configuration else ToolError)(f"Pulumi failed: {reasons}")


def _policy_pack() -> str:
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    if found := shutil.which(_POLICY_PACK, path=os.pathsep.join(folders)):
        return found
    raise ToolError(
        f"{_POLICY_PACK} was found neither next to the Python interpreter nor on PATH. Reinstall the gpu-lifecycle "
        "package."
    )


class _Listener:
    def __init__(self, expected_steps: int, hides: Callable[[str], bool]) -> None:
        """`hides` is given the first line of each finding."""
        self.preview = Preview()
        self.errors: list[str] = []
        self._expected, self._done = expected_steps, 0
        self._hides, self._is_hiding = hides, False
        self._reported = time.monotonic()

    def hear(self, event: automation.EngineEvent) -> None:
        if event.resource_pre_event:
            self._plan(event.resource_pre_event.metadata)
        elif event.res_outputs_event and self._expected and (step := _step(event.res_outputs_event.metadata)):
            self._done += step.is_object
            if step.is_object and time.monotonic() - self._reported > _PROGRESS_SECONDS:
                self._reported = time.monotonic()
                say(f"{self._done} of {max(self._expected, self._done)} objects done ({step.operation} {step.subject})")
        elif diagnostic := event.diagnostic_event:
            message = _MARKUP.sub("", diagnostic.message).rstrip()
            if diagnostic.severity == "error":
                self.errors.append(message)
            elif diagnostic.severity != "debug" and not diagnostic.ephemeral:
                shown = "\n".join(filter(self._shows, message.split("\n")))
                if shown.strip():
                    say(shown)

    def _shows(self, line: str) -> bool:
        """A finding's further lines are indented, and may come in events of their own."""
        if line and not line.startswith("  "):
            self._is_hiding = bool(_FINDING.match(line)) and self._hides(line)
        return not (self._is_hiding and line)

    def _plan(self, metadata: automation.StepEventMetadata) -> None:
        old, new = metadata.old, metadata.new
        is_reprotected = old and new and bool(old.protect) != bool(new.protect)
        self.preview.pending |= metadata.op.value in OPERATIONS or bool(is_reprotected)
        if step := _step(metadata):
            self.preview.steps.append(step)


def _inputs(state: automation.StepEventStateMetadata | None) -> Obj:
    inputs: Obj = with_secret_values(dict(state.inputs or {})) if state else {}
    return inputs


def _step(metadata: automation.StepEventMetadata) -> Step | None:
    state = metadata.new or metadata.old
    if state is None or metadata.op.value not in OPERATIONS:
        return None
    before, after = _inputs(metadata.old), _inputs(metadata.new)
    node = Node(metadata.urn, revealed(after or before), state.parent, is_component=not state.custom)
    if not (step := Step.of(metadata.op.value, node)):
        return None
    paths = metadata.detailed_diff or (metadata.diffs if step.is_foreign else None)
    return replace(step, before=before, after=after, changed_paths=list(paths or ()))
