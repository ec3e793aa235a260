"""Which stack a command is about, and what its user allows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gpu_lifecycle.automation.engine import Engine
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.model.findings import Waiver
from gpu_lifecycle.program.project import Project


@dataclass(frozen=True)
class Request:
    project: Project
    stack: str
    confirm: Callable[[str], bool] = lambda question: False  # False ends the run with nothing changed.
    waivers: Sequence[Waiver] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def engine(self, report: Report, *, create: bool) -> Engine:
        return Engine(self.project, self.stack, report, waivers=self.waivers, variables=self.variables, create=create)
