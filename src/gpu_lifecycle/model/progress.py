"""This module tells the user what is happening, and waits with a deadline."""

import json
import logging
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpu_lifecycle.model.errors import ConfigError, DeadlineError, LifecycleError, Refused
from gpu_lifecycle.model.objects import Obj, Ref
from gpu_lifecycle.model.text import printable

# Names a file to which findings, actions and errors are appended as JSON lines.
REPORT_VARIABLE = "GPU_LIFECYCLE_REPORT"
# `info` logs decisions with their evidence, and `debug` every request too. Pulumi's processes inherit it.
LOG_VARIABLE = "GPU_LIFECYCLE_LOG"
_PROGRESS_EVERY = 10.0


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def configure_logging() -> None:
    """Send this package's log to stderr, if the environment asks for it."""
    level, logger = os.environ.get(LOG_VARIABLE, "").strip().upper(), logging.getLogger("gpu_lifecycle")
    if level not in ("", "INFO", "DEBUG"):
        raise ConfigError(f"{LOG_VARIABLE} is '{level.lower()}'. Set it to `info` or `debug`, or unset it.")
    if level:
        handler = logging.StreamHandler()
        handler.setFormatter(_Printable("%(levelname)s %(name)s: %(message)s"))
        logger.handlers = [handler]
        logger.setLevel(level)


def say(message: str) -> None:
    # One write, so that lines from several threads stay whole. Pulumi shows a provider's stderr.
    sys.stderr.write(printable(message) + "\n")
    sys.stderr.flush()


def record(**entry: Any) -> None:
    if path := os.environ.get(REPORT_VARIABLE):
        with Path(path).open("ab", buffering=0) as report:
            report.write(json.dumps(entry).encode() + b"\n")


def announce(action: str, obj: Obj, detail: str) -> None:
    """Tell the user, and the run's report, what was done to an object and why."""
    ref = Ref.of(obj)
    say(f"{action} {ref}: {detail}")
    record(action={"action": action, "object": ref.to_json(), "detail": detail})


def wait_until(goal: str, obstacle: Callable[[], str | None], timeout: float, advice: str = "") -> None:
    """Poll until `obstacle` names nothing more that stands in the way of `goal`."""
    started = reported = time.monotonic()
    pause = 0.05
    while reason := obstacle():
        now = time.monotonic()
        if now - started >= timeout:
            raise DeadlineError(f"Gave up after {timeout:.0f} s waiting for {goal}: {reason}. {advice}".strip())
        if now - reported >= _PROGRESS_EVERY:
            say(f"waiting for {goal} ({now - started:.0f} of {timeout:.0f} s): {reason}")
            reported = now
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5 if now - started < 30 else 2.0)


def record_error(error: LifecycleError) -> None:
    if isinstance(error, Refused):
        for finding in error.findings:
            record(finding=finding.to_json())
    else:
        record(error={"message": str(error), "exitCode": error.exit_code})
