"""The suite's own guard against tracebacks."""

import pytest

from tests.support.stacks import Result


def crash(last_line):
    return (
        "    error: Program failed with an unhandled exception:\n"
        "    Traceback (most recent call last):\n"
        '      File "resource.py", line 1, in register\n'
        "    \n"
        f"    {last_line}\n"
    )


def test_a_failed_run_may_show_pulumis_cancelled_call_and_no_other_traceback():
    cancelled, bug = crash("Exception: context canceled"), crash("KeyError: 'a bug'")

    Result(1, "error: update failed\n" + cancelled, "").fails("update failed")
    for text in (bug, bug + cancelled, cancelled + bug):
        with pytest.raises(AssertionError):
            Result(1, text, "").fails()
