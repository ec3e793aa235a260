"""Every read of a run fails in turn, and nothing of anybody else's is lost, nor is an all-clear given.

Where a scenario has a `stride`, the faults take turns over its reads. With GPU_LIFECYCLE_READS=all every read meets
every fault, which takes several minutes.
"""

import os
import re
import traceback
from collections import Counter
from dataclasses import dataclass
from itertools import product

import pytest

from gpu_lifecycle.model.objects import Ref
from tests.fake.engine import before_read
from tests.fake.faults import FAILURES, Fault
from tests.properties.neighbours import essence, is_strip
from tests.properties.scenarios import SCENARIOS
from tests.support.stacks import Result

RETRIED = ("429", "500", "503", "timeout")
# Those that are retried, and strike once, can all share a run.
FAULTS = [(name, for_good) for for_good, name in product((False, True), FAILURES) if for_good or name not in RETRIED]
LIKE_ABSENCE = ("404", True)  # The easiest to take for an answer, so no stride skips it on the way to a refusal.
# The warnings by which a run says what it kept or could not check.
ADMISSIONS = ("unchecked", "namespace-kept", "storage-not-migrated")
_MOST_SHOWN = 8


class Command:
    """A command cannot be resumed, so each case runs it from the start."""

    def __init__(self, fake, arguments):
        self._fake, self._arguments, self._start = fake, arguments, fake.snapshot()
        self.clean = self.finish()

    def rewind(self, read):
        self._fake.restore(self._start)

    def finish(self, fault=None):
        try:
            return self._fake.cli(*self._arguments)
        except Exception:
            return Result(1, "", traceback.format_exc())


class Replay:
    """Each case starts at the step that holds its read, and ends once it has rejoined the clean run."""

    def __init__(self, fake, run):
        self._fake, self._run, self._checkpoints = fake, run, run.record()
        self.clean, self._last_read = run.result(), {each.url: each.read for each in fake.api.requests if each.read}
        end = run.checkpoint()
        self._progress = [self._so_far(run.restore(each)) for each in self._checkpoints]
        self._declared_at = max((n for n, each in enumerate(self._checkpoints) if each.step == "declare"), default=-1)
        run.restore(end)

    def _so_far(self, run):
        writes = [(write.verb, write.ref, write.after and write.after["metadata"]) for write in self._fake.writes()]
        return run.result(), dict(run.stack.state), writes

    def rewind(self, read):
        checkpoint = before_read(self._checkpoints, read)
        self._step = next(index for index, each in enumerate(self._checkpoints) if each is checkpoint)
        self._run.restore(checkpoint)

    def finish(self, fault=None):
        """Returns None if the rest of the run would be that of the clean one."""
        while self._run.step():
            self._step += 1
            if fault and self._has_rejoined(fault):
                return None
        return self._run.result()

    def _has_rejoined(self, fault):
        if self._step >= len(self._checkpoints) or not fault.struck:
            return False
        following = self._checkpoints[self._step]
        # What the program and Preflight have read lives on in memory, until the graph is declared from it.
        is_settled = self._step > self._declared_at
        is_spent = not fault.for_good or self._last_read[fault.struck[0].url] <= following.reads
        return is_settled and is_spent and self._so_far(self._run) == self._progress[self._step]


class Sweep:
    """A sweep makes the clean run of a scenario, and judges other runs against it."""

    def __init__(self, fake, stack, scenario):
        run, theirs = scenario.stage(fake, stack)
        self.fake, self.refusal, self._theirs = fake, scenario.refusal, {ref: fake.get(ref) for ref in theirs}
        fake.store.writes.clear()
        fake.api.requests.clear()
        self.run = Command(fake, run) if isinstance(run, tuple) else Replay(fake, run)
        self.reads = [request for request in fake.api.requests if request.read]
        self._end, self._losses = self._state(), self._lost()
        clean = self.run.clean.refused(self.refusal) if self.refusal else self.run.clean.ok()
        assert self.refusal or fake.writes(), clean.text
        assert not self.breach(clean), clean.text

    def _state(self):
        objects = self.fake.store.everything()
        return {Ref.of(obj): _shape(obj) for obj in objects}

    def _lost(self):
        writes = self.fake.store.writes
        deleted = {f"deleted {write.ref}" for write in writes if write.verb == "delete"}
        return deleted | {f"stripped {write.ref}" for write in writes if is_strip(write)}

    def breach(self, result):
        """Says which promise the run that has just ended broke, if any."""
        touched = {write.ref for write in self.fake.store.writes} & self._theirs.keys()
        if harmed := [str(ref) for ref in touched if essence(self.fake.get(ref)) != essence(self._theirs[ref])]:
            return f"harmed {sorted(harmed)}"
        if "Traceback" in result.text:
            return "ended in a traceback"
        if self.refusal and (self.fake.writes() or not result.code):
            return f"got past {self.refusal}"
        if more := self._lost() - self._losses:
            return f"{sorted(more)}, unlike the clean run"
        return "" if result.code else self._false_all_clear(result)

    def _false_all_clear(self, result):
        said, due = _warnings(result), _warnings(self.run.clean)
        if any(finding in ADMISSIONS for finding, _ in said - due):
            return ""
        state = self._state()
        if differing := [str(ref) for ref in state.keys() | self._end.keys() if state.get(ref) != self._end.get(ref)]:
            return f"passed in silence, but ended otherwise for {sorted(differing)}"
        return f"passed without the warnings {sorted(due - said)}" if due - said else ""


def _shape(obj):
    """Retries take time and revisions, from which the fake derives these."""
    shape = essence(obj)
    drawn = ("uid", "creationTimestamp", "deletionTimestamp", "ownerReferences")
    metadata = {key: key in drawn or value for key, value in shape["metadata"].items()}
    return {**shape, "metadata": metadata}, obj["apiVersion"], obj.get("status", {}).get("storedVersions")


def _warnings(result):
    return set(re.findall(r"warning \[([\w-]+)\] (.*)", result.text))


def _cases(reads, scenario):
    """Each time that a URL is read again it meets other faults, so the frequent ones meet them all."""
    stride, turns = 1 if os.environ.get("GPU_LIFECYCLE_READS") == "all" else scenario.stride, {}
    for request in reads:
        is_new = request.url not in turns
        turn = turns[request.url] = turns.get(request.url, len(turns)) + 1
        always = [LIKE_ABSENCE] if scenario.refusal and is_new else []
        yield from ((request, *fault) for fault in dict.fromkeys([*FAULTS[turn % stride :: stride], *always]))


@dataclass
class FirstAttempts(Fault):
    """This fails every read, and lets its retry through."""

    def strikes(self, request):
        return request.read and not (self.struck and self.struck[-1].read == request.read - 1)


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_failed_read_loses_anything_or_gives_an_all_clear(fake, fake_stack, name, record_property):
    sweep, breaches = Sweep(fake, fake_stack, SCENARIOS[name]), []
    cases = list(_cases(sweep.reads, SCENARIOS[name]))
    assert {request.read for request, *_ in cases} == {request.read for request in sweep.reads}
    record_property("reads", len(sweep.reads))
    record_property("cases", len(cases))
    for request, failure, for_good in cases:
        sweep.run.rewind(request.read)
        fault = fake.fail(failure, read=request.read, for_good=for_good)
        result = sweep.run.finish(fault)
        assert fault.struck[:1] == [request]
        if breach := result and sweep.breach(result):
            case = f"{failure} {'for good' if for_good else 'once'} at read {request.read}, {request.url}"
            breaches.append((f"{case}: {breach}", result.text))
    summary = "\n".join(case for case, _ in breaches[:_MOST_SHOWN])
    if breaches:
        pytest.fail(f"{len(breaches)} of {len(cases)} cases:\n{summary}\n\nThe first said:\n{breaches[0][1]}")


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_run_ends_the_same_if_every_read_needs_a_second_attempt(fake, fake_stack, name):
    sweep = Sweep(fake, fake_stack, SCENARIOS[name])
    for failure in RETRIED:
        sweep.run.rewind(sweep.reads[0].read)
        fake.api.faults.append(fault := FirstAttempts(failure, None))
        result = sweep.run.finish()
        assert (result.code, sweep.breach(result)) == (sweep.run.clean.code, ""), result.text
        assert not Counter(each.url for each in sweep.reads) - Counter(each.url for each in fault.struck)
