"""This module runs the `fleet` commands on their stacks. A wave starts only if the one before stayed healthy."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpu_lifecycle.automation.engine import Request
from gpu_lifecycle.automation.fleet.file import Fleet, Wave
from gpu_lifecycle.automation.fleet.health import Installed
from gpu_lifecycle.automation.fleet.outcomes import Outcome, Results, State
from gpu_lifecycle.automation.fleet.workers import Judge, Workers, outcome_of_doctor, outcome_of_run
from gpu_lifecycle.automation.workspace import Interrupted, on_interrupt
from gpu_lifecycle.model.findings import Waiver
from gpu_lifecycle.program.project import short_name

_LOOK_EVERY = 10


class Rollout:
    """A rollout runs commands on a fleet's stacks, a limited number at a time, and records their outcomes."""

    def __init__(self, fleet: Fleet, results: Results, waivers: Sequence[Waiver] = ()) -> None:
        self._fleet, self._results = fleet, results
        self._allowances = [f"--allow={waiver}" for waiver in waivers]
        self._workers = Workers(fleet.project)
        self._plans: Path | None = None

    def plan(self, *, drift: bool = False) -> None:
        def arguments(stack: str) -> list[str]:
            return ["plan", *(["--drift"] if drift else self._saved("--save", stack))]

        with self._running(writes=False):
            self._each(self._fleet.stacks, self._fleet.concurrency, lambda stack: self._run(stack, arguments(stack)))

    @contextmanager
    def holding_plans(self) -> Iterator[None]:
        """Save the plans that `plan` makes within this block, so that `up` applies exactly those or refuses."""
        with tempfile.TemporaryDirectory(prefix="gpu-lifecycle-plans-") as folder:
            self._plans = Path(folder)
            yield
            self._plans = None

    def up(self) -> None:
        with self._running(writes=True):
            for wave in self._fleet.waves:
                self._each(wave.stacks, wave.concurrency, partial(self._update, wave=wave))
                if not self._has_halted(wave):
                    self._soak(wave)
                if self._has_halted(wave):
                    self._results.halted_at = wave.name
                    return

    def soak(self) -> None:
        with self._running(writes=False):
            for wave in self._fleet.waves:
                self._soak(wave)

    def status(self) -> None:
        with self._running(writes=False):
            self._each(self._fleet.stacks, self._fleet.concurrency, lambda stack: self._installed(stack).status())

    def doctor(self, stuck_after: int) -> None:
        diagnose = partial(self._run, arguments=["doctor", f"--stuck-after={stuck_after}s"], judge=outcome_of_doctor)
        with self._running(writes=False):
            self._each(self._fleet.stacks, self._fleet.concurrency, diagnose)

    @contextmanager
    def _running(self, *, writes: bool) -> Iterator[None]:
        self._results.begin(self._fleet)
        # A relative kubeconfig is found from the project's folder.
        with chdir(self._fleet.project.root), on_interrupt(self._workers.interrupt):
            yield
        for stack in self._results.having(State.LISTED):
            self._results.note(stack, Outcome(State.SKIPPED))
        if self._workers.interrupted.is_set():
            raise Interrupted(may_have_written=writes)

    def _each(self, stacks: Sequence[str], concurrency: int, work: Callable[[str], Outcome]) -> None:
        def attend(stack: str) -> None:
            if not self._workers.interrupted.is_set():
                self._results.note(stack, work(stack))

        with ThreadPoolExecutor(concurrency) as pool:
            list(pool.map(attend, stacks))

    def _saved(self, flag: str, stack: str) -> list[str]:
        return [f"{flag}={self._plans / short_name(stack)}.json"] if self._plans else []

    def _run(self, stack: str, arguments: Sequence[str], judge: Judge = outcome_of_run) -> Outcome:
        def hear(line: str) -> None:
            self._results.note(stack, Outcome(State.RUNNING, line))

        hear("starting")
        return self._workers.run(stack, [*arguments, *self._allowances], hear, judge)

    def _update(self, stack: str, wave: Wave) -> Outcome:
        """Update a stack unless its wave has halted. Runs under way finish: a half-changed cluster helps nobody."""
        if self._has_halted(wave):
            return Outcome(State.SKIPPED)
        return self._run(stack, ["up", "--yes", *self._saved("--plan", stack)])

    def _has_halted(self, wave: Wave) -> bool:
        return self._workers.interrupted.is_set() or any(self._results.outcomes[stack].halts for stack in wave.stacks)

    def _installed(self, stack: str) -> Installed:
        return Installed.read(Request(self._fleet.project, stack))

    def _soak(self, wave: Wave) -> None:
        """Watch a wave's health for its soak time. That counts from the last run, so a rerun waits only the rest."""
        earlier = {stack: self._results.outcomes[stack] for stack in wave.stacks}
        with ThreadPoolExecutor(self._fleet.concurrency) as pool:
            installed = dict(zip(wave.stacks, pool.map(self._installed, wave.stacks), strict=True))
            end = time.monotonic() + wave.soak - min(each.age for each in installed.values())
            while True:
                left = end - time.monotonic()
                seen = dict(zip(wave.stacks, pool.map(Installed.look, installed.values()), strict=True))
                if left <= 0 or any(outcome.halts for outcome in seen.values()):
                    break
                for stack in wave.stacks:
                    self._results.note(stack, Outcome(State.SOAKING, f"healthy; {math.ceil(left)} s to go"))
                if self._workers.interrupted.wait(min(end - time.monotonic(), _LOOK_EVERY)):
                    break
        for stack, outcome in seen.items():
            if earlier[stack].state is State.LISTED:
                self._results.note(stack, outcome)
            elif outcome.halts:
                self._results.note(stack, replace(outcome, result=earlier[stack].result))
            else:
                self._results.note(stack, earlier[stack])
