"""This module reads from a chart's templates where it makes values that differ from one render to the next."""

import re
from collections.abc import Iterator

from gpu_lifecycle.charts.contents import Chart

_RANDOM = re.compile(r"\{\{[^}]*\b(rand[A-Z]\w+|gen(CA|SelfSigned|Signed|Private)\w*|uuidv4|htpasswd|bcrypt|now)\b")
_CLOCK = re.compile(r"\{\{[^}]*\bnow\b")
_VALUE = re.compile(r"\.Values\.([\w.]+)")
_NEARBY_LINES = 3


def reads_clock(chart: Chart) -> bool:
    return any(map(_CLOCK.search, chart.templates)) or any(map(reads_clock, chart.subcharts))


def pinning_keys(chart: Chart, prefix: str = "") -> Iterator[str]:
    """Yield the values that are read just before a random one is made. One of them usually takes its place."""
    for lines in map(str.splitlines, chart.templates):
        for number in (number for number, line in enumerate(lines) if _RANDOM.search(line)):
            nearby = reversed(lines[max(0, number - _NEARBY_LINES) : number + 1])
            yield from (prefix + key for line in nearby for key in _VALUE.findall(line))
    for subchart in chart.subcharts:
        yield from pinning_keys(subchart, f"{prefix}{subchart.metadata.get('name')}.")
