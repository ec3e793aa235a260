"""This module defines findings, which every check yields, and the waivers that let a blocking one through."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.model.text import printable, some, suggest

ALLOW_VARIABLE = "GPU_LIFECYCLE_ALLOW"
_MOST_OBJECTS_SHOWN = 25

# Each blocker that can be waived, with what then happens.
WAIVABLE = {
    "user-objects-at-risk": "back them up and delete them",
    "workloads-running": "go on regardless",
    "volumes-in-use": "remove the driver regardless",
    "unknown-finalizer": "wait for its controller to remove it",
    "dead-apiservice": "go on and keep the namespace",
    "dead-conversion-webhook": "turn conversion off, which can lose renamed fields",
    "policy-violation": "go on at that risk",
    "ownership-lost": "go on, and delete it by name if it is still in Pulumi's state",
    "address-changed": "go on at the old address",
    "live-edits": "overwrite the edit",
    "missing-dependency": "go on without it",
    "duplicate-nfd": "go on regardless",
    "duplicate-device-plugin": "run both",
    "two-step-change": "do both in one run",
    "driver-upgrade-active": "go on regardless",
    "driver-rollout": "approve the restart",
    "conflicting-resources": "go on regardless",
    "runtime-class-conflict": "go on regardless",
    "toolkit-misconfigured": "go on at that risk",
    "crd-breaking-change": "go on where the API server allows it",
    "unsupported-upgrade": "go on regardless",
    "pods-refused": "go on regardless",
    "label-in-use": "drop the label",
    "other-cluster": "restore them here",
    "unknown-hook": "skip the hook",
    "hook-failed": "go on as if it had succeeded",
}
# The blockers of an update that name its change, so that a waiver can be bound to it.
BINDABLE = ("driver-rollout", "live-edits", "crd-breaking-change")
CHANGE = "[a-p]{12}"
_GUARDING_DATA = (
    *("user-objects-at-risk", "workloads-running", "volumes-in-use"),
    *("dead-conversion-webhook", "ownership-lost", "other-cluster"),
)


class Severity(StrEnum):
    """A severity says whether a finding stops the run, warns or only informs."""

    BLOCKER = "blocker"
    WARNING = "warning"
    INFO = "info"


@dataclass(frozen=True)
class Finding:
    """A finding is one thing that a check found, with its cause, its fix and the objects concerned."""

    id: str
    summary: str
    cause: str
    fix: str
    objects: tuple[Ref, ...] = ()
    addon: str = ""
    severity: Severity = Severity.BLOCKER
    waived: bool = False
    change: str = ""  # See `change_id`.

    @property
    def blocks(self) -> bool:
        return self.severity is Severity.BLOCKER and not self.waived

    def if_any_objects(self) -> list["Finding"]:
        """Return a list of this finding, or an empty one if it names no object."""
        return [self] if self.objects else []

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "severity": self.severity.value,
            "summary": self.summary,
            "objects": [ref.to_json() for ref in self.objects],
            "cause": self.cause,
            "fix": self.fix,
            "addon": self.addon,
            "waived": self.waived,
            **({"change": self.change} if self.change else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Finding":
        objects = tuple(map(Ref.from_json, data["objects"]))
        return cls(**{**data, "objects": objects, "severity": Severity(data["severity"])})

    def text(self, *, offer_waiver: bool = True) -> str:
        lines = [f"{'waived' if self.waived else self.severity} [{self.id}] {self.summary}"]
        lines += [f"  - {ref}" for ref in self.objects[:_MOST_OBJECTS_SHOWN]]
        if len(self.objects) > _MOST_OBJECTS_SHOWN:
            lines.append(f"  - and {len(self.objects) - _MOST_OBJECTS_SHOWN} more; --output json lists them all")
        if not self.waived:
            lines += [f"  Cause: {self.cause}", f"  Fix: {self.fix}"]
        if offer_waiver and self.blocks and self.id in WAIVABLE:
            lines.append(f"  Or, to {WAIVABLE[self.id]}: {ALLOW_VARIABLE}={Waiver(self.id, self.addon, self.change)}")
            if self.change:
                lines.append(f"  Or, under `gpu-lifecycle:allow` in the stack file: {self.bound_entry()}")
        return printable("\n".join(lines))

    def bound_entry(self) -> str:
        return f"{{id: {self.id}, addon: {self.addon}, change: {self.change}, reason: WHY}}"


def change_id(*facts: object) -> str:
    """Name a change by what it is from and to. It is spelt in letters, since YAML reads some hex texts as numbers."""
    return "".join(chr(ord("a") + int(digit, 16)) for digit in digest(facts)[:12])


def require_waivable(finding_id: str) -> str:
    if finding_id not in WAIVABLE:
        raise ValueError(f"'{finding_id}' is not a finding that can be waived. {suggest(finding_id, WAIVABLE)}")
    return finding_id


def require_bindable(finding_id: str, change: str) -> str:
    if finding_id not in BINDABLE:
        raise ValueError(f"a waiver of {finding_id} cannot be bound to a change. Only waivers of {some(BINDABLE)} can")
    if not re.fullmatch(CHANGE, change):
        raise ValueError(f"'{change}' is not a change id. Copy the twelve letters that the finding prints")
    return change


@dataclass(frozen=True)
class Waiver:
    """A waiver lets the blockers with one id through: for one add-on or for all, and for one change or for any."""

    id: str
    addon: str = ""
    change: str = ""

    def covers(self, finding: Finding) -> bool:
        """Tell whether this applies. A finding that guards data and has no add-on needs a waiver with none."""
        is_stacks = not finding.addon and finding.id not in _GUARDING_DATA
        is_same_change = self.change in ("", finding.change)
        return self.id == finding.id and is_same_change and (self.addon in ("", finding.addon) or is_stacks)

    def __str__(self) -> str:
        return self.id + (f":{self.addon}" if self.addon else "") + (f"@{self.change}" if self.change else "")


def apply_waivers(findings: Iterable[Finding], waivers: Iterable[Waiver]) -> list[Finding]:
    granted = list(waivers)
    return [
        replace(finding, waived=True)
        if finding.blocks and finding.id in WAIVABLE and any(waiver.covers(finding) for waiver in granted)
        else finding
        for finding in findings
    ]
