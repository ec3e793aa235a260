"""This module adapts the Automation API: no plugin outlives a run, and the user's selected stack stays selected."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from pulumi import automation
from pulumi.automation.errors import create_command_error

from gpu_lifecycle.automation.supervisor import INTERRUPT, KILL
from gpu_lifecycle.model.errors import LifecycleError, ToolError
from gpu_lifecycle.model.progress import say

_WITH_PLUGINS = ("preview", "up", "destroy")
_SUPERVISOR = (sys.executable, "-P", "-m", "gpu_lifecycle.automation.supervisor")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SIGNALLED = 128
_STOPPING = (
    "stopping once the current steps finish; press Ctrl-C again to cancel them",
    "cancelling the current steps; press Ctrl-C again to kill Pulumi, which leaves the stack locked",
    "killing Pulumi",
)


class Interrupted(LifecycleError):
    """The user, or a pipeline that cancelled its job, stopped the run with a signal."""

    def __init__(self, *, may_have_written: bool) -> None:
        outcome = "Run `up` or `destroy` again: either finishes what this run began."
        super().__init__(f"Interrupted. {outcome if may_have_written else 'Nothing was changed.'}")


@contextmanager
def on_interrupt(handle: Callable[[], None]) -> Iterator[None]:
    """Call `handle` on Ctrl-C, SIGTERM or SIGHUP, in the main thread only. An ignored signal (nohup) stays so."""
    is_main = threading.current_thread() is threading.main_thread()
    heeded = [number for number in _SIGNALS if is_main and signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: handle()) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Command(automation.PulumiCommand):
    """This `pulumi` command runs under the supervisor whenever it starts plugins, and passes interrupts on."""

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], on_output: Any = None, on_error: Any = None
    ) -> automation.CommandResult:
        if args[0] not in _WITH_PLUGINS:
            return super().run(args, cwd, additional_env, on_output, on_error)
        supervisor = [*_SUPERVISOR, self.command, "--non-interactive", *args]
        variables = {**os.environ, **additional_env, "PULUMI_AUTOMATION_API": "true"}
        result, interrupted = _run_interruptibly(supervisor, cwd, variables)
        if interrupted:
            raise Interrupted(may_have_written=args[0] != "preview")
        if (number := result.code - _SIGNALLED) in signal.valid_signals():
            raise ToolError(f"Pulumi was killed by signal {number}, perhaps for lack of memory. Run again.")
        if result.code:
            raise create_command_error(result)
        return result


def _run_interruptibly(
    supervisor: list[str], cwd: str, variables: dict[str, str]
) -> tuple[automation.CommandResult, bool]:
    notes = list(_STOPPING)
    listening, telling = os.pipe()
    with os.fdopen(listening, "rb") as orders, os.fdopen(telling, "wb", buffering=0) as line:

        def pass_on() -> None:
            note = notes.pop(0) if notes else ""
            line.write(INTERRUPT if notes else KILL)
            with suppress(OSError, RuntimeError):  # The terminal may be gone, or busy with another line.
                say(note)

        with on_interrupt(pass_on):
            done = subprocess.run(
                supervisor,
                stdin=orders,
                capture_output=True,
                start_new_session=True,
                cwd=cwd,
                env=variables,
                encoding="utf-8",
                errors="replace",
            )
    return automation.CommandResult(done.stdout, done.stderr, done.returncode), len(notes) < len(_STOPPING)


class Workspace(automation.LocalWorkspace):
    """This workspace never selects a stack, which would point the user's next plain `pulumi destroy` at it."""

    def select_stack(self, stack_name: str) -> None:
        self._run_pulumi_cmd_sync(["stack", "--show-name", "--stack", stack_name])

    def create_stack(self, stack_name: str) -> None:
        self._run_pulumi_cmd_sync(["stack", "init", "--no-select", "--stack", stack_name])
