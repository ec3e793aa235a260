"""How the benchmarks print a figure: the median of its rounds, their range, and the target if it has one."""

import statistics

from rich import box
from rich.console import Console
from rich.table import Table


def spread(values, digits=2):
    if not values:
        return "-"
    median, least, most = (f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max))
    return f"{median} ({least} to {most})"


def ratios(ours, theirs):
    """Divide round by round, since a busy spell slows both sides of a round alike. None is a failed run."""
    return [mine / other for mine, other in zip(ours, theirs, strict=True) if mine and other]


def verdict(values, target):
    """Say whether the median is at most the target."""
    if not values or target is None:
        return ""
    return f"{target:.3g}, {'met' if statistics.median(values) <= target else 'missed'}"


def print_table(title, header, rows):
    table = Table(*header, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    Console(width=200).print(f"\n{title}", table, highlight=False)
