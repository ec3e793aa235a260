"""This module checks that the vendor supports a version change, and the new version on this Kubernetes."""

import re
from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model.findings import Finding, Severity


def _series(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def route_findings(entry: Entry, running: str, wanted: str, kubernetes: str) -> Iterator[Finding]:
    """Check a change of version. `running` is "" for a first install, which only warns: it has nothing to lose."""
    try:
        old, new = Version(running or wanted), Version(wanted)
    except InvalidVersion:
        return
    if new < old:
        summary = f"{entry.name} would go back from {running} to {wanted}"
        cause = "No vendor supports a downgrade: the older CRDs and controller do not know what the newer one stored."
        yield Finding("unsupported-upgrade", summary, cause, "Go forward to a fixed version.", addon=entry.name)
    severity = Severity.BLOCKER if running and not entry.upgrades.series_are_advice else Severity.WARNING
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
