"""This module collects what a run did and found. The program and providers, being other processes, use a file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_lifecycle.automation.steps import Step
from gpu_lifecycle.model.errors import ConfigError, LifecycleError, Refused
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.review.page import Section


@dataclass
class Report:
    """A report holds one command's steps, findings, actions and backups for one stack."""

    stack: str
    cluster: str = ""
    steps: list[Step] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    actions: list[dict[str, Any]] = field(default_factory=list)
    backups: list[str] = field(default_factory=list)
    applied: bool = False
    bindings: list[dict[str, str]] = field(default_factory=list)  # Per platform: the cluster found, and the one bound.

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocks]

    @property
    def object_count(self) -> int:
        return sum(step.is_object for step in self.steps)

    def finding_section(self) -> Section:
        ordered = sorted(self.findings, key=lambda finding: (not finding.blocks, not finding.waived))
        return Section("Findings", [finding.text() for finding in ordered])

    def add_findings(self, findings: list[Finding]) -> None:
        self.findings = list(dict.fromkeys([*self.findings, *findings]))

    def absorb(self, file: Path) -> LifecycleError | None:
        """Add the entries of a report file, and return the failure that it records, if any."""
        entries = [json.loads(line) for line in file.read_bytes().splitlines()]
        findings = [Finding.from_json(entry["finding"]) for entry in entries if "finding" in entry]
        self.add_findings(findings)
        self.actions += [entry["action"] for entry in entries if "action" in entry]
        self.bindings += [entry["cluster"] for entry in entries if "cluster" in entry]
        self.cluster = ", ".join(sorted({each["name"] for each in self.bindings})) or self.cluster
        self.backups += [entry["backup"] for entry in entries if "backup" in entry]
        if blockers := [finding for finding in dict.fromkeys(findings) if finding.blocks]:
            return Refused(blockers)
        errors = {entry["error"]["message"]: entry["error"]["exitCode"] for entry in entries if "error" in entry}
        error_type = ConfigError if set(errors.values()) == {ConfigError.exit_code} else LifecycleError
        return error_type("\n".join(errors)) if errors else None

    def identity(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        return {"findings": findings, "stack": self.stack, "cluster": self.cluster}

    def to_json(self) -> dict[str, Any]:
        return {
            **self.identity(),
            "steps": [step.to_json() for step in self.steps if step.is_object],
            "applied": self.applied,
            "actions": self.actions,
            "backups": self.backups,
        }
