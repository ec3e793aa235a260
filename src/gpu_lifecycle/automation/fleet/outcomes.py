"""This module holds the outcome for each stack of a fleet, and turns them into JSON, a page and an exit code."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from gpu_lifecycle.automation.changes import Change
from gpu_lifecycle.automation.drift import Drifted
from gpu_lifecycle.automation.fleet.file import Fleet, Wave
from gpu_lifecycle.automation.plans import change_sections
from gpu_lifecycle.doctor.problems import Problem
from gpu_lifecycle.model.errors import LifecycleError, Refused
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.text import aligned, count, some
from gpu_lifecycle.review.page import Section

COLUMNS = ("WAVE", "STACK", "STATE", "DETAIL")
_LONGEST_DETAIL = 160


class State(StrEnum):
    """A state says how one stack fares. The worst are listed first."""

    FAILED = "failed"
    UNHEALTHY = "unhealthy"
    UNKNOWN = "unknown"
    ABSENT = "absent"
    BLOCKED = "blocked"
    DRIFTED = "drifted"
    CHANGES = "changes"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    HEALTHY = "healthy"
    SKIPPED = "skipped"
    RUNNING = "running"
    SOAKING = "soaking"
    LISTED = "listed"


_FAILURES = (State.FAILED, State.UNHEALTHY, State.UNKNOWN, State.ABSENT)


@dataclass(frozen=True)
class Outcome:
    """An outcome is one stack's state, with its explanation."""

    state: State
    detail: str = ""
    result: Obj = field(default_factory=dict)  # What the stack's own command printed as JSON.

    @property
    def halts(self) -> bool:
        return self.state in (*_FAILURES, State.BLOCKED)


class Results:
    """The results hold each stack's latest outcome, written by one thread at a time. `listener` hears each change."""

    def __init__(self) -> None:
        self._waves: Sequence[Wave] = ()
        self._labels: Mapping[str, Mapping[str, str]] = {}
        self.outcomes: dict[str, Outcome] = {}
        self.halted_at = ""
        self.listener: Callable[[str, Outcome], None] = lambda stack, outcome: None

    def begin(self, fleet: Fleet) -> None:
        self._waves, self._labels = fleet.waves, fleet.labels
        self.outcomes = dict.fromkeys(fleet.stacks, Outcome(State.LISTED))

    def note(self, stack: str, outcome: Outcome) -> None:
        self.outcomes[stack] = outcome
        self.listener(stack, outcome)

    def _members(self) -> Iterator[tuple[str, str, Outcome]]:
        return ((wave.name, stack, self.outcomes[stack]) for wave in self._waves for stack in wave.stacks)

    def _listed(self, key: str) -> Iterator[tuple[str, Any]]:
        """Yield each item that a stack's JSON result lists under `key`, with that stack."""
        return ((stack, item) for stack, outcome in self.outcomes.items() for item in outcome.result.get(key, []))

    def having(self, *states: State) -> list[str]:
        return [stack for stack, outcome in self.outcomes.items() if outcome.state in states]

    @property
    def pending(self) -> bool:
        return bool(self.having(State.CHANGES, State.DRIFTED))

    @property
    def exit_code(self) -> int:
        if self.having(*_FAILURES):
            return LifecycleError.exit_code
        return Refused.exit_code if self.having(State.BLOCKED) else 0

    def to_json(self) -> dict[str, Any]:
        entries = [{"stack": stack, "wave": wave, "state": each.state.value} for wave, stack, each in self._members()]
        return {
            "findings": [{**finding, "stack": stack} for stack, finding in self._listed("findings")],
            "waves": [asdict(wave) for wave in self._waves],
            "stacks": [
                {**entry, "labels": dict(self._labels[stack]), "detail": each.detail, "result": each.result}
                for entry, (_, stack, each) in zip(entries, self._members(), strict=True)
            ],
            "matrix": {"include": entries},
            "haltedAt": self.halted_at or None,
        }

    def rows(self) -> list[tuple[str, ...]]:
        return [(wave, stack, each.state.value, _brief(each.detail)) for wave, stack, each in self._members()]

    def verdict(self) -> str:
        counts = Counter(outcome.state for outcome in self.outcomes.values())
        told = ", ".join(
            f"{counts[state]} {'with changes' if state is State.CHANGES else state}" for state in State if counts[state]
        )
        halt = f"halted at wave {self.halted_at}; " if self.halted_at else ""
        return f"{count(len(self.outcomes), 'stack')}: {halt}{told or 'nothing to do'}"

    def sections(self) -> list[Section]:
        errors = [
            f"{stack}: {self.outcomes[stack].detail}"
            for stack in self.having(*_FAILURES)
            if _brief(self.outcomes[stack].detail) != self.outcomes[stack].detail
        ]
        return [
            Section("Stacks", aligned([COLUMNS, *self.rows()]) if self.outcomes else []),
            Section("Errors", errors),
            Section("Findings", self._finding_lines()),
            Section("Backups", [f"{stack}: {path}" for stack, path in self._listed("backups")]),
            *self._shared_sections(),
        ]

    def _finding_lines(self) -> list[str]:
        """List the findings. Lines of logs stay out, as a page can have more readers than the cluster has."""
        stacks: dict[Problem, list[str]] = {}
        for stack, each in self._listed("findings"):
            # Only those of `doctor` have a chain, and no waiver makes them go away.
            problem = Problem(finding_in(each), tuple(each.get("chain", ())), may_be_waived="chain" not in each)
            stacks.setdefault(problem, []).append(stack)
        ordered = sorted(stacks, key=lambda problem: (not problem.finding.blocks, not problem.finding.waived))
        return [f"On {some(stacks[problem])}: {problem.text()}" for problem in ordered]

    def _shared_sections(self) -> list[Section]:
        """List the drift and the changes. A section that is the same on many clusters appears once."""
        stacks: dict[Section, list[str]] = {}
        rank: dict[Section, int] = {}
        for stack, outcome in self.outcomes.items():
            drift = [line for each in outcome.result.get("drift", []) for line in Drifted.from_json(each).lines()]
            changes = list(map(Change.from_json, outcome.result.get("changes", [])))
            for position, section in enumerate((Section("Drift", drift), *change_sections(changes))):
                key = replace(section, lines=tuple(section.lines))
                stacks.setdefault(key, []).append(stack)
                rank.setdefault(key, position)
        ordered = sorted(stacks, key=rank.__getitem__)
        return [replace(section, title=f"{section.title} ({some(stacks[section])})") for section in ordered]


def finding_in(data: Obj) -> Finding:
    """Read a finding from a command's JSON, where `doctor` adds keys of its own."""
    return Finding.from_json({each.name: data[each.name] for each in fields(Finding) if each.name in data})


def _brief(detail: str) -> str:
    line = detail.partition("\n")[0]
    return line if len(line) <= _LONGEST_DETAIL else line[: _LONGEST_DETAIL - 4] + " ..."
