"""This module compares the versions that a cluster runs with those that its charts' sources have. It only reads."""

from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.charts.fetch import locate_chart, public_address
from gpu_lifecycle.charts.helm import run_helm
from gpu_lifecycle.charts.listing import list_versions, local_version, source_of
from gpu_lifecycle.charts.render import user_values
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError, LifecycleError
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.ownership import STACK_LABEL, install_of, marking_stack, owned_by, stamped_versions
from gpu_lifecycle.model.releases import chart_of
from gpu_lifecycle.model.settings import AddonSettings, StackSettings, same_version
from gpu_lifecycle.model.yamlfile import documents
from gpu_lifecycle.plan.routes import Step, precedence, releases_among, route
from gpu_lifecycle.program.prepare import connect, connection_of
from gpu_lifecycle.review.masking import without_logins


class Status(StrEnum):
    """A status says how the running version stands to the newest one."""

    CURRENT = "up-to-date"
    OUTDATED = "outdated"
    AHEAD = "ahead"  # The source has nothing as new as what runs.
    ABSENT = "not-running"
    UNKNOWN = "unknown"


@dataclass
class Comparison:
    """This is what is known of one add-on's versions. None stands for what could not be found."""

    addon: str
    status: Status = Status.UNKNOWN
    running: str | None = None
    configured: str | None = None
    newest: str | None = None
    source: str | None = None
    route: list[Step] = field(default_factory=list)  # From the running version, or else from the configured one.
    drivers: dict[str, str | None] = field(default_factory=dict)  # By chart version, its default. "" if it has none.
    pinned_driver: str | None = None  # What the stack's values set instead.
    problems: list[str] = field(default_factory=list)


def compare_versions(settings: StackSettings, root: Path, marker: str, mirror: str = "") -> list[Comparison]:
    """Compare each add-on that the stack manages. `mirror` takes the place of all of their sources."""
    workloads: list[Obj] = []
    try:
        workloads, unread = _marked_workloads(settings, root), []
    except LifecycleError as error:
        unread = [f"The running version is unknown. {error}"]
    # A stack that was renamed keeps its first marker.
    workloads = [each for each in workloads if marking_stack(each) == marker] or workloads

    def compare(name: str) -> Comparison:
        found = Comparison(name, configured=settings.addons[name].version, problems=list(unread))
        own = [each for each in workloads if install_of(each) == name]
        found.running = _running_version(name, own)
        if own and not found.running:
            found.problems.append("Its workloads do not show which version they run.")
        try:
            _look_up(found, settings, root, mirror)
        except LifecycleError as error:
            found.problems.append(str(error))
        if found.newest and not unread and not own:
            found.status = Status.ABSENT
        found.problems = list(map(without_logins, found.problems))
        return found

    return concurrently(compare, [name for name, addon in settings.addons.items() if not addon.external])


def _marked_workloads(settings: StackSettings, root: Path) -> list[Obj]:
    with chdir(root):
        cluster, _ = connect(settings, connection_of(settings))
        listed = (o for kind in kinds.LONG_RUNNING for o in cluster.each(kind, labels=STACK_LABEL, metadata_only=True))
        return [obj for obj in listed if marking_stack(obj) and owned_by(obj, marking_stack(obj))]


def _running_version(addon: str, workloads: Sequence[Obj]) -> str | None:
    """Go by the stamp that the upgrade checks read, or else by the chart's label. Halfway, the older one counts."""
    stamped = stamped_versions(workloads, addon)
    labelled = set(map(chart_of, workloads))
    versions = stamped or ({version for _, version in labelled} if len({name for name, _ in labelled}) == 1 else ())
    return min(((key, each) for each in versions if (key := precedence(each))), default=(None, None))[1]


def _look_up(found: Comparison, settings: StackSettings, root: Path, mirror: str) -> None:
    entry, addon = CATALOG[found.addon], settings.addons[found.addon]
    place, name = source_of(entry, addon, root, mirror)
    found.source = public_address(place) if "://" in place else place
    versions = list_versions(place, name, root, settings.repositories)
    if not (released := releases_among(versions)):
        raise ConfigError(f"{found.source} has no release of {name}.")
    found.newest = released[-1]
    if addon.is_local_chart and not found.configured:
        found.configured = local_version(addon, root)
    start = found.running or found.configured
    found.route = route(entry, start or "", versions)
    if found.running:
        is_newest = precedence(found.running) == precedence(found.newest)
        found.status = Status.OUTDATED if found.route else Status.CURRENT if is_newest else Status.AHEAD
    if start and not addon.manifests and same_version(start, found.configured or ""):
        # The stack's own copy is likely cached, but with a mirror no other source may be asked.
        versions |= {start: addon} if addon.is_local_chart or not mirror else {}
    wanted = [start, *(step.version for step in found.route if step.available)] if start else [found.newest]
    _note_drivers(found, entry, {each: _selecting(versions, each) for each in wanted}, settings, root)


def _selecting(versions: Mapping[str, AddonSettings], wanted: str) -> AddonSettings | None:
    return versions.get(wanted) or next((versions[each] for each in versions if same_version(each, wanted)), None)


def _note_drivers(
    found: Comparison, entry: Entry, charts: Mapping[str, AddonSettings | None], settings: StackSettings, root: Path
) -> None:
    if not (key := entry.upgrades.driver_version_value):
        return
    found.pinned_driver = str(dig(user_values(settings.addons[found.addon], root), *key) or "") or None
    for version, chart in charts.items():
        found.drivers[version] = None
        try:
            if chart is None:
                raise ConfigError(f"{found.source} does not have that version.")
            defaults = _defaults(locate_chart(entry, chart, root, settings.repositories))
            found.drivers[version] = str(dig(defaults, *key) or "")
        except LifecycleError as error:
            found.problems.append(f"The default driver of {version} is unknown. {error}")


def _defaults(chart: Path) -> Obj:
    shown = run_helm(["show", "values", str(chart.absolute())], f"Cannot read {chart}", "Fetch it again.")
    return next((each.value for each in documents(shown, str(chart), strict_keys=False) if each.value), {})
