"""The loop of `repair`: it diagnoses, asks and acts, and then does so again, since one cause can hide another."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from gpu_lifecycle.backup.files import backup_obstacles
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.doctor.diagnose import diagnose_for_repair
from gpu_lifecycle.doctor.diagnosis import Criteria, Diagnosis
from gpu_lifecycle.doctor.problems import UNCHECKED, Action, Problem, Remedy, Selection
from gpu_lifecycle.doctor.reset import obstacles, reset_install, stackless
from gpu_lifecycle.doctor.steps import Outcome, take
from gpu_lifecycle.doctor.unmanaged import UnmanagedInstall, install_of_release
from gpu_lifecycle.model.errors import DeadlineError, LifecycleError, Refused
from gpu_lifecycle.model.findings import Finding, Severity, apply_waivers
from gpu_lifecycle.model.objects import Ref, refs, uid_of
from gpu_lifecycle.model.progress import say, wait_until
from gpu_lifecycle.model.text import count, some

_MOST_ROUNDS = 12
_MOST_RETURNS = 3
_LOOK_AGAIN_SECONDS = 3


def _refused(problem: Problem, blockers: Sequence[Finding]) -> list[Problem]:
    return [replace(problem, remedies=()), *(Problem(finding, may_be_waived=True) for finding in blockers)]


@dataclass
class Repair:
    """One run of `repair`, with the steps that it has planned and taken and the problems that are left."""

    session: Session
    criteria: Criteria
    selection: Selection
    timeout: float
    approve: Callable[[Sequence[Problem], Sequence[Remedy]], bool]
    left: list[Problem] = field(default_factory=list)
    planned: list[Remedy] = field(default_factory=list)
    done: list[Remedy] = field(default_factory=list)
    failed: list[tuple[Remedy, str]] = field(default_factory=list)
    _aftermath: list[Finding] = field(default_factory=list)
    _unmanaged: dict[str, UnmanagedInstall] = field(default_factory=dict)
    _held: set[Ref] = field(default_factory=set)

    @property
    def notes(self) -> list[Finding]:
        """What stripping has skipped, for a person to do."""
        stripped = [step for step in self.done if step.action is Action.STRIP]
        skipped = [
            Finding(
                "cleanup-skipped",
                f"{addon}'s controller did not run its own cleanup for these objects",
                cause="Anything that it keeps for them outside the cluster, such as data on the nodes, is still there.",
                fix="The backup of these objects shows what they used. Remove any such data by hand.",
                objects=refs(step.target for step in stripped if step.addon == addon),
                addon=addon,
                severity=Severity.WARNING,
            )
            for addon in sorted({step.addon for step in stripped})
        ]
        return [*skipped, *dict.fromkeys(self._aftermath)]

    def run(self) -> None:
        steps = self._diagnose()
        for _ in range(_MOST_ROUNDS):
            approved = {step.key for step in self.planned}
            if new := [step for step in steps if step.key not in approved]:
                self.planned += new
                if blockers := stackless(backup_obstacles(self.session.target)):
                    raise Refused(blockers)
                if not self.approve(self.left, new):
                    return
                # The answer may have been long in coming, and a backend may be back.
                approved = {step.key for step in self.planned}
                steps = [step for step in self._diagnose() if step.key in approved]
            elif not steps:
                return
            self._held.update(ref for problem in self.left if self.selection.steps_of(problem) for ref in problem.holds)
            self._take(steps)
            steps = self._settle()

    def require_complete(self) -> None:
        """Raise if a step failed, or if the run would pass for an all-clear although some reads failed."""
        for step, reason in self.failed[:1]:
            failed = count(len(self.failed), "step")
            raise LifecycleError(f"{failed} failed, such as `{step.action} {step.ref}`: {reason}")
        findings = [problem.finding for problem in self.left]
        if any(finding.id == UNCHECKED for finding in findings) and not any(finding.blocks for finding in findings):
            raise LifecycleError("Some reads failed, so there may be more to repair. Fix their cause, and run again.")

    def _diagnose(self) -> list[Remedy]:
        snapshot = Snapshot(self.session.cluster)
        problems = filter(self.selection.covers, diagnose_for_repair(snapshot, self.criteria))
        self.left = [checked for problem in problems for checked in self._with_refusals(snapshot, problem)]
        failed = {step.key for step, _ in self.failed}
        return [step for step in self.selection.steps(self.left) if step.key not in failed and not self._returns(step)]

    def _returns(self, step: Remedy) -> bool:
        """Something that cannot be seen makes it again, so deleting it once more is no use."""
        return sum(each.action is step.action and each.ref == step.ref for each in self.done) >= _MOST_RETURNS

    def _with_refusals(self, snapshot: Snapshot, problem: Problem) -> list[Problem]:
        """Finishing an uninstall is a teardown, and is refused like one."""
        risks = apply_waivers(problem.risks if self.selection.steps_of(problem) else (), self.session.waivers)
        if blockers := [finding for finding in risks if finding.blocks]:
            return _refused(problem, blockers)
        step = next((step for step in self.selection.steps_of(problem) if step.action is Action.UNINSTALL), None)
        if step is None:
            return [problem]
        unmanaged = self._unmanaged[uid_of(step.target)] = install_of_release(
            Diagnosis(snapshot, self.criteria), step.target
        )
        if blockers := [finding for finding in obstacles(self.session, unmanaged) if finding.blocks]:
            return _refused(problem, blockers)
        listed = replace(step, why=f"{step.why}: {some(refs(unmanaged.objects), 25) or 'only its records'}")
        return [replace(problem, remedies=tuple(listed if each is step else each for each in problem.remedies))]

    def _take(self, steps: Sequence[Remedy]) -> None:
        # Before the node labels go, as they tell which nodes are affected.
        for addon in sorted({step.addon for step in steps if step.action is Action.STRIP}):
            self._aftermath += CATALOG[addon].teardown.aftermath(self.session.cluster)
        for (action, _), group in groupby(steps, lambda step: (step.action, step.ref.kind)):
            batch = list(group)
            outcomes = (
                list(map(self._uninstall, batch))
                if action is Action.UNINSTALL
                else take(self.session, batch, self.timeout)
            )
            for step, (outcome, reason) in zip(batch, outcomes, strict=True):
                self.done += [step] if outcome is Outcome.DONE else []
                self.failed += [(step, reason)] if outcome is Outcome.FAILED else []
            # The later steps count on this controller being stopped.
            if action in (Action.STOP, Action.DRAIN) and any(outcome is not Outcome.DONE for outcome, _ in outcomes):
                return

    def _uninstall(self, step: Remedy) -> tuple[Outcome, str]:
        reset_install(self.session, self._unmanaged[uid_of(step.target)], self.timeout)
        return Outcome.DONE, ""

    def _settle(self) -> list[Remedy]:
        """Wait until what was held has gone by itself, or there is more to do."""
        if any(step.action is Action.STOP for step, _ in self.failed):
            self._diagnose()
            return []
        steps: list[Remedy] = []
        looked = -float(_LOOK_AGAIN_SECONDS)

        def pending() -> str | None:
            nonlocal steps, looked
            there = self._held & self.session.cluster.lookup(self._held).keys()
            if not there or time.monotonic() - looked >= _LOOK_AGAIN_SECONDS:
                steps, looked = self._diagnose(), time.monotonic()
            hopeless = {ref for problem in self.left if problem.finding.blocks for ref in problem.holds}
            return None if steps else some(sorted(there - hopeless)) or None

        try:
            wait_until(f"{count(len(self._held), 'deletion')} to finish", pending, self.timeout)
        except DeadlineError as error:
            say(str(error))
            late = self.session.cluster.lookup(self._held)
            fix = "Kubernetes tries again after a pause. Run `gpu-lifecycle doctor` in a minute."
            finding = Finding(
                "still-terminating",
                f"{count(len(late), 'deletion')} did not finish in time",
                str(error),
                fix,
                tuple(sorted(late)),
            )
            self.left.insert(0, Problem(finding))
        return steps
