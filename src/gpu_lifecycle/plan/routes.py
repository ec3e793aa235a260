"""This module checks that the vendor supports a version change, and finds the supported route to a version."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from packaging.version import InvalidVersion, Version

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.text import some


def _series(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def route_findings(
    entry: Entry, running: str, wanted: str, kubernetes: str, ran: Mapping[str, str] = {}
) -> Iterator[Finding]:
    """Check a change of version. `running` is "" for a first install, which only warns: it has nothing to lose.

    `ran` has the versions that the stack ran before, each with the Kubernetes that it ran on, or "".
    """
    try:
        old, new = Version(running or wanted), Version(wanted)
    except InvalidVersion:
        return
    severity = Severity.BLOCKER if running and not entry.upgrades.series_are_advice else Severity.WARNING
    if new < old:
        yield from _way_back(entry, running, wanted, sorted(ran, key=Version, reverse=True), severity)
        if any(Version(version) == new and _series(on) == _series(kubernetes) for version, on in ran.items()):
            severity = Severity.WARNING  # It has run on this Kubernetes, whatever its vendor lists.
    hops = [each.name for each in entry.upgrades.series if _series(str(old)) < _series(each.name) < _series(wanted)]
    if hops and not entry.upgrades.may_skip_series:
        route = " -> ".join([running, *(f"{entry.chart.version_prefix}{name}.x" for name in hops), wanted])
        summary, cause = f"{entry.name} cannot go straight from {running} to {wanted}", "No release may be skipped."
        if entry.upgrades.series_are_advice:
            summary = f"{entry.name} would skip releases between {running} and {wanted}"
            cause = "Its vendor recommends one minor version at a time."
        fix = f"Run `up` once per step: {route}."
        yield Finding("unsupported-upgrade", summary, cause, fix, addon=entry.name, severity=severity)
    if old != new or not running:
        yield from _kubernetes_range(entry, wanted, kubernetes, severity)
    for series, (change, fix) in entry.upgrades.behaviour_changes.items():
        if _series(str(old)) < _series(series) <= _series(wanted):
            summary = f"{entry.name} behaves differently from {series} on"
            yield Finding("behaviour-changed", summary, change, fix, addon=entry.name, severity=Severity.WARNING)


def _way_back(entry: Entry, running: str, wanted: str, ran: Sequence[str], severity: Severity) -> Iterator[Finding]:
    """`ran` is newest first. A way back may skip only the series that the way here skipped."""
    old, new = Version(running), Version(wanted)
    for point, change in entry.upgrades.points_of_no_return.items():
        if new < Version(point) <= old:
            summary = f"{entry.name} cannot go back to {wanted}: {point} is a point of no return"
            yield Finding(
                "unsupported-upgrade", summary, change, "Upgrade to a later version that has the fix.", addon=entry.name
            )
    if new not in map(Version, ran):
        summary = f"{entry.name} would go back from {running} to {wanted}"
        cause = "No vendor supports a downgrade, and the stack has no record of having run that version."
        earlier = [version for version in ran if Version(version) < old]
        fix = "Upgrade to a later version that has the fix" + (
            f", or go back to a version that the stack has run: {some(earlier)}." if earlier else "."
        )
        yield Finding("unsupported-upgrade", summary, cause, fix, addon=entry.name)
        return
    between = (version for version in ran if _series(wanted) < _series(version) < _series(running))
    hops = [next(versions) for _, versions in groupby(between, _series)]
    if hops and not entry.upgrades.may_skip_series:
        summary = f"{entry.name} would skip releases on its way back from {running} to {wanted}"
        cause = "Its vendor supports only one release at a time, and the stack was upgraded in those steps."
        fix = f"Run `up` once per step: {' -> '.join([running, *hops, wanted])}."
        yield Finding("unsupported-upgrade", summary, cause, fix, addon=entry.name, severity=severity)


def _kubernetes_range(entry: Entry, wanted: str, kubernetes: str, severity: Severity) -> Iterator[Finding]:
    for series in entry.upgrades.series:
        oldest, newest = series.oldest_kubernetes, series.newest_kubernetes
        if _series(series.name) == _series(wanted) and not (
            _series(oldest) <= _series(kubernetes) <= _series(newest or kubernetes)
        ):
            yield Finding(
                "unsupported-upgrade",
                f"{entry.name} {wanted} is not supported on Kubernetes {kubernetes}",
                cause=f"Its vendor lists Kubernetes {oldest} {f'to {newest}' if newest else 'and later'}.",
                fix="Choose a version that supports this cluster.",
                addon=entry.name,
                severity=severity,
            )


@dataclass(frozen=True)
class Step:
    """A step is one `up` on the route to a newer version."""

    version: str  # Such as v25.10.x, if the source has no release of that series.
    available: bool
    kubernetes: str  # The versions that its vendor supports, or "" if the catalog does not know.


def precedence(version: str) -> tuple[int, int, int, bool] | None:
    """Give a chart version's place in semantic order, or None. The last part is False for a pre-release."""
    match = re.fullmatch(r"v?(\d{1,20})\.(\d{1,20})\.(\d{1,20})(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?", version)
    return (int(match[1]), int(match[2]), int(match[3]), not match[4]) if match else None


def releases_among(versions: Collection[str]) -> list[str]:
    """Keep the versions that are no pre-releases, the oldest first."""
    keyed = [(key, name) for name in versions if (key := precedence(name)) and key[-1]]
    return [name for _, name in sorted(keyed)]


def route(entry: Entry, running: str, versions: Collection[str]) -> list[Step]:
    """List the steps to the newest release. Where none may be skipped, each series has one: its last release."""
    start = precedence(running)
    newer = [name for name in releases_among(versions) if start and (precedence(name) or start) > start]
    if not newer:
        return []
    known, last = {_series(each.name): each for each in entry.upgrades.series}, {_series(name): name for name in newer}
    goal = _series(newer[-1])
    hops = [] if entry.upgrades.may_skip_series else sorted(s for s in {*known, *last} if _series(running) < s < goal)

    def step(series: tuple[int, ...]) -> Step:
        version = last.get(series) or f"{entry.chart.version_prefix}{known[series].name}.x"
        if not (rule := known.get(series)):
            return Step(version, series in last, "")
        upper = f"to {rule.newest_kubernetes}" if rule.newest_kubernetes else "and later"
        return Step(version, series in last, f"{rule.oldest_kubernetes} {upper}")

    return [step(series) for series in (*hops, goal)]
