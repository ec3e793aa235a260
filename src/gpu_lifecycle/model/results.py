"""This module defines the results of `verify`, and prints them as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.text import printable


class Status(StrEnum):
    """A status says how a check ended."""

    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Result:
    """A result is the outcome of one check on one subject, and one row of the table."""

    check: str
    subject: str
    status: Status
    detail: str
    fix: str = ""
    objects: tuple[Ref, ...] = ()

    def to_json(self) -> dict[str, str]:
        return {"check": self.check, "subject": self.subject, "status": self.status.value, "detail": self.detail}

    def finding(self) -> Finding:
        severity = Severity.BLOCKER if self.status is Status.FAILED else Severity.WARNING
        summary = f"The {self.check} check of {self.subject} did not pass"
        return Finding(f"verify-{self.check}", summary, self.detail, self.fix, self.objects, severity=severity)


def table(results: Sequence[Result]) -> str:
    rows = [("CHECK", "SUBJECT", "STATUS", "DETAIL"), *(tuple(result.to_json().values()) for result in results)]
    rows = [tuple(printable(" ".join(cell.split())) for cell in row) for row in rows]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return "\n".join("  ".join([*map(str.ljust, row, widths), row[3]]) for row in rows)
