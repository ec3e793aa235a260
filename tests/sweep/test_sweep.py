"""Inject a fault into write N of a run, run plain Pulumi again either way, and demand the end state of a clean run.

GPU_LIFECYCLE_SWEEP is `all` for every N with every fault, a number of seeded cases, or FIRST-LAST of those.
GPU_LIFECYCLE_SWEEP_FAULTS limits it to some faults. The workers share the cases out.
"""

import os
import traceback
from contextlib import contextmanager

import pytest

from gpu_lifecycle.model.errors import LifecycleError
from tests.support.faults import FAULTS, faulty_proxy
from tests.sweep.cases import OPERATIONS, extent, ordered_cases
from tests.sweep.trial import Trial

pytestmark = [pytest.mark.long, pytest.mark.exhaustive]
EXTENT = os.environ.get("GPU_LIFECYCLE_SWEEP", "")
CHOSEN_FAULTS = os.environ.get("GPU_LIFECYCLE_SWEEP_FAULTS", "").replace(",", " ").split() or FAULTS
SHARES = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) if EXTENT else 1
SAMPLE = "3"


@pytest.fixture
def new_trial(new_box, tmp_path_factory):
    @contextmanager
    def start():
        box, folder = new_box(), tmp_path_factory.mktemp("trial")
        with faulty_proxy(box, folder / "proxied") as proxy:
            try:
                yield Trial(box, proxy, folder)
            except BaseException:
                box.stop()
                raise

    return start


@pytest.mark.parametrize("share", range(SHARES))
def test_the_next_run_ends_right(new_trial, share, record_property):
    left, failures = None, []
    # A failure ruins its cluster, and the other cases go on with a new one.
    while left != []:
        case = None
        try:
            with new_trial() as trial:
                writes = {operation: trial.run_cleanly(operation) for operation in OPERATIONS}
                assert min(writes.values()) > 3
                if left is None:
                    print(writes, flush=True)
                    cases = ordered_cases(writes, CHOSEN_FAULTS)[extent(EXTENT or SAMPLE)]
                    # By number, since the workers may count a few writes more or less.
                    left = [each for each in cases if each.write % SHARES == share]
                while left:
                    # One that starts where the last one ended saves a run.
                    left.remove(case := next((each for each in left if each.start == trial.now), left[0]))
                    outcome = trial.run_faulted(case)
                    print(case, outcome, flush=True)
                    assert outcome != "missed" or case.write > 0.8 * writes[case.operation], "The fault never struck."
                    if outcome == "absorbed" and case.twin in left:
                        left.remove(case.twin)
                    record_property("case", (case.operation, case.write, case.fault, outcome))
                trial.reach(None)
        except (AssertionError, LifecycleError):
            if case is None:
                raise
            failures.append(f"{case}\n{traceback.format_exc()}")
            print(failures[-1], flush=True)
    assert not failures, "\n".join(failures)
