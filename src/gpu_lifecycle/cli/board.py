"""This module shows a fleet's progress on stderr: as a live table on a terminal, else as a line per event."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from gpu_lifecycle.automation.fleet.outcomes import COLUMNS, Outcome, Results, State
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.text import printable

_ACTIVE = (State.RUNNING, State.SOAKING)


def progress_table(results: Results, height: int) -> Table:
    """Build the table. If it is taller than the terminal, stacks that are busy or in trouble get the room."""
    rows = results.rows()
    outcomes = dict(results.outcomes)
    urgent = sorted(rows, key=lambda row: (outcomes[row[1]].state not in _ACTIVE, not outcomes[row[1]].halts))
    shown = set(urgent[: max(height - 3, 1)])
    columns = [Column(name, no_wrap=True, ratio=1 if name == COLUMNS[-1] else None) for name in COLUMNS]
    table = Table(*columns, box=None, expand=True, caption=Text(results.verdict()), caption_justify="left")
    for row in (row for row in rows if row in shown):
        outcome = outcomes[row[1]]
        style = "red" if outcome.halts else "cyan" if outcome.state in _ACTIVE else ""
        table.add_row(*(Text(printable(cell)) for cell in row), style=style)
    return table


def _log(stack: str, outcome: Outcome) -> None:
    state = "" if outcome.state is State.RUNNING else f"{outcome.state}: "
    say(f"[{stack}] {state}{outcome.detail.partition(chr(10))[0]}".removesuffix(": "))


@contextmanager
def showing_progress(results: Results) -> Iterator[None]:
    console = Console(stderr=True)
    if console.is_interactive:
        with Live(console=console, transient=True, get_renderable=lambda: progress_table(results, console.height)):
            yield
    else:
        results.listener = _log
        yield
