"""This module defines the project's errors. Each one's text is complete, as users see it with no traceback."""

from collections.abc import Sequence

from gpu_lifecycle.model.findings import Finding


class LifecycleError(Exception):
    """This is the base of every error that is shown to the user. It carries the command's exit code."""

    exit_code = 1


class ConfigError(LifecycleError):
    """The stack file, a file it names or the command line is wrong."""

    exit_code = 2


class ToolError(LifecycleError):
    """A program is missing, could not be installed, or failed."""


class ClusterError(LifecycleError):
    """The cluster could not be reached, or did not do what was asked."""


class Unreachable(ClusterError):
    """No connection to the API server could be made."""


class Unreadable(ClusterError):
    """A read failed. Every reader raises this in place of an empty answer, which would pass for "there is none"."""

    def __init__(self, question: str, reason: str) -> None:
        super().__init__(f"Could not read {question}: {reason}")
        self.question, self.reason = question, reason


class ConverterDown(Unreadable):
    """A read failed because the objects need their CRD's conversion webhook, and that is known not to answer."""


class DeadlineError(LifecycleError):
    """A wait reached its timeout."""


class Refused(LifecycleError):
    """The run was refused because of the blocking findings that this error carries."""

    exit_code = 3

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__("\n\n".join(finding.text() for finding in findings))
        self.findings = tuple(findings)
