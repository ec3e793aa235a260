"""A fleet's results as a page and as a live table."""

from rich.console import Console

from gpu_lifecycle.automation.changes import Change
from gpu_lifecycle.automation.fleet.file import Fleet, Wave
from gpu_lifecycle.automation.fleet.outcomes import Outcome, Results, State
from gpu_lifecycle.automation.steps import Step
from gpu_lifecycle.cli.board import progress_table
from gpu_lifecycle.review.fields import FieldChange


def results_of(**outcomes):
    results = Results()
    results.begin(Fleet(None, [Wave("all", list(outcomes), 0, 1)], {}, 1))
    results.outcomes |= outcomes
    return results


def planned(operation):
    change = Change(Step(operation, "nfd", "Deployment a/b", True, ""), [FieldChange("spec.replicas", 1, 2)])
    return Outcome(State.CHANGES, "", {"changes": [change.to_json()]})


def test_the_same_change_is_told_once_and_deletions_come_first():
    saved = Outcome(State.UPDATED, "", {"backups": ["/mnt/one.json"]})
    results = results_of(a=planned("update"), b=planned("update"), c=planned("delete"), d=saved)
    assert [section.title for section in results.sections() if section.lines] == [
        "Stacks",
        "Backups",
        "Deletions (c)",
        "nfd: 1 to update (a, b)",
        "nfd: 1 to delete (c)",
    ]
    assert (results.exit_code, results.pending) == (0, True)


def test_unknown_outweighs_blocked_in_the_exit_code():
    assert results_of(a=Outcome(State.BLOCKED), b=Outcome(State.UNCHANGED)).exit_code == 3
    assert results_of(a=Outcome(State.BLOCKED), b=Outcome(State.UNKNOWN)).exit_code == 1


def test_a_short_terminal_shows_what_is_busy_or_in_trouble_as_plain_text():
    quiet = {f"quiet{number}": Outcome(State.LISTED) for number in range(40)}
    results = results_of(**quiet, busy=Outcome(State.RUNNING, "[bold]x\x1b[2J"), lost=Outcome(State.UNKNOWN))
    console = Console(width=100, color_system=None)
    with console.capture() as captured:
        console.print(progress_table(results, 8))

    shown = captured.get()
    assert len(shown.splitlines()) <= 8
    assert "[bold]x\\x1b[2J" in shown
    assert "lost" in shown
    assert "42 stacks: 1 unknown, 1 running, 40 listed" in shown
