"""This module runs each stack's command in a subprocess, which has its own working folder, variables and memory."""

import json
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Sequence

from gpu_lifecycle.automation.fleet.outcomes import Outcome, State, finding_in
from gpu_lifecycle.automation.pulumi_cli import early_settings
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model.errors import LifecycleError, Refused
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.program.prepare import connection_of
from gpu_lifecycle.program.project import Project

_LAST_WORDS = 20

Judge = Callable[[int, Obj], Outcome]  # It is given a command's exit code and JSON.


class Workers:
    """The workers are the running `gpu-lifecycle` subprocesses of one rollout, which can be interrupted together."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._running: set[subprocess.Popen[str]] = set()
        self.interrupted = threading.Event()

    def interrupt(self) -> None:
        self.interrupted.set()
        for process in list(self._running):
            process.send_signal(signal.SIGINT)

    def run(self, stack: str, arguments: Sequence[str], hear: Callable[[str], None], judge: Judge) -> Outcome:
        try:
            settings = early_settings(self._project, stack)
        except LifecycleError as error:
            return Outcome(State.FAILED, str(error))
        try:
            if settings and settings.cluster:
                Cluster.connect(connection_of(settings)).uid()
        except LifecycleError as error:
            return Outcome(State.UNKNOWN, str(error))
        if self.interrupted.is_set():
            return Outcome(State.SKIPPED, "interrupted")
        return self._command([*arguments, f"--stack={stack}", "--output=json"], hear, judge)

    def _command(self, arguments: Sequence[str], hear: Callable[[str], None], judge: Judge) -> Outcome:
        said: deque[str] = deque(maxlen=_LAST_WORDS)
        with tempfile.TemporaryFile() as printed:
            # In a session of its own, so that each Ctrl-C reaches it once, from us.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gpu_lifecycle", *arguments],
                cwd=self._project.root,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
            with process:
                self._running.add(process)
                if self.interrupted.is_set():
                    process.terminate()
                for line in filter(str.strip, process.stderr or ()):
                    said.append(line)
                    hear(line.rstrip())
            self._running.discard(process)
            printed.seek(0)
            try:
                return judge(process.returncode, json.load(printed))
            except ValueError:
                return Outcome(
                    State.FAILED, f"The process exited with code {process.returncode}.\n{''.join(said)}".strip()
                )


def outcome_of_doctor(code: int, result: Obj) -> Outcome:
    """Judge a diagnosis. Its exit code does not tell a cluster that is fine from one that was read in part."""
    findings = [finding_in(each) for each in result["findings"]]
    if "complete" not in result:
        return Outcome(State.UNKNOWN, result["error"] or findings[0].summary, result)
    blockers = [finding.id for finding in findings if finding.blocks]
    warnings = [finding.id for finding in findings if finding.severity is Severity.WARNING]
    told = [
        f"{count(len(ids), noun)}: {some(dict.fromkeys(ids))}"
        for noun, ids in (("blocker", blockers), ("warning", warnings))
        if ids
    ]
    state = State.BLOCKED if blockers else State.HEALTHY if result["complete"] else State.UNKNOWN
    return Outcome(state, "; ".join([*([] if result["complete"] else ["only partly checked"]), *told]), result)


def outcome_of_run(code: int, result: Obj) -> Outcome:
    """Judge a `plan` or an `up`."""
    if code == Refused.exit_code:
        blockers = (finding.id for finding in map(Finding.from_json, result["findings"]) if finding.blocks)
        return Outcome(State.BLOCKED, some(dict.fromkeys(blockers)), result)
    if code:
        return Outcome(State.FAILED, result["error"], result)
    if result.get("applied"):
        return Outcome(State.UPDATED, f"{count(len(result['steps']), 'object')} changed", result)
    pending = State.DRIFTED if "drift" in result else State.CHANGES
    return Outcome(pending if result.get("pending") else State.UNCHANGED, result.get("summary", ""), result)
