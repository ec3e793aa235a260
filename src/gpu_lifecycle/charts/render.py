"""This module turns an add-on's settings into its objects, whether they name a chart or plain manifests."""

import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mode

from gpu_lifecycle.catalog import BUILT_IN, CATALOG, releasing
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.charts.contents import read_chart
from gpu_lifecycle.charts.fetch import locate_chart
from gpu_lifecycle.charts.helm import Capabilities, run_helm, template
from gpu_lifecycle.charts.known_keys import unknown_keys
from gpu_lifecycle.charts.manifests import given_objects, parse_objects, read_objects, read_values
from gpu_lifecycle.charts.randomness import pinning_keys, reads_clock
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Kind, Obj, namespace_of
from gpu_lifecycle.model.releases import chart_of
from gpu_lifecycle.model.rendered import Rendered, Sourced
from gpu_lifecycle.model.settings import AddonSettings, RepositorySettings, same_version
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.model.workloads import version_by_image
from gpu_lifecycle.model.yamlfile import documents, parse_mapping


def user_values(settings: AddonSettings, root: Path) -> Obj:
    return merge(*(read_values(root / Path(path).expanduser()) for path in settings.values_files), settings.values)


def render(
    name: str,
    settings: AddonSettings,
    derived: Obj,
    capabilities: Capabilities,
    root: Path,
    repositories: Sequence[RepositorySettings] = (),
) -> Rendered:
    """Render one add-on. `derived` holds the values that the rest of the stack dictates, which win over the user's."""
    entry, users = CATALOG[name], user_values(settings, root)
    if settings.manifests:
        objects = read_objects(root / Path(settings.manifests).expanduser(), rendered=True)
        chart, version = _chart_in(entry, objects)
        rendered = Rendered(name, version, _namespace_of(entry, settings, objects), objects, [], chart=chart)
    else:
        rendered = _from_chart(
            entry, settings, locate_chart(entry, settings, root, repositories), users, derived, capabilities
        )
    # An empty or cut-off render would otherwise uninstall what it lacks. A chart of the user's may hold only CRDs.
    is_built_in = name in BUILT_IN
    if not any(Kind.of(item.obj) in kinds.WORKLOADS or not is_built_in for item in rendered.chart_objects):
        source, lack = settings.manifests or "the chart", "workload" if is_built_in else "object"
        raise ConfigError(f"addons.{name}: {source} contains no {lack}. Render it again.")
    if settings.version and rendered.version and not same_version(settings.version, rendered.version):
        raise ConfigError(
            f"addons.{name}.version says {settings.version}, but the source is {rendered.version}. Correct one."
        )
    own = [item for index, each in enumerate(settings.objects) for item in _own_objects(name, index, each, root)]
    return replace(rendered, version=rendered.version or settings.version or "unknown", user_objects=own)


def _from_chart(
    entry: Entry, settings: AddonSettings, chart: Path, users: Obj, derived: Obj, capabilities: Capabilities
) -> Rendered:
    name, version = _chart_identity(entry, chart)
    _refuse_other_addon(entry, {name})
    namespace, values = settings.namespace or entry.chart.namespace, merge(users, derived)
    text_of = partial(template, chart, settings.release or entry.chart.release, namespace, values, capabilities)
    parsed = partial(parse_objects, origin=f"the rendered {entry.name} chart", rendered=True)
    text, rendered_at = text_of(), time.time()
    defaults, unknown = _default_values(chart), unknown_keys(chart, users, derived)
    rendered = Rendered(entry.name, version, namespace, list(parsed(text)), [], defaults, values, unknown, name)
    if entry.name in BUILT_IN:
        return rendered
    if reads_clock(contents := read_chart(chart)):
        time.sleep(max(0, rendered_at + 1 - time.time()))  # So that a time in seconds shows as a difference.
    if (again := text_of()) == text:
        return rendered
    pins = tuple(dict.fromkeys(pinning_keys(contents)))
    return replace(rendered, second_render=[item.obj for item in parsed(again)], pins=pins)


def _own_objects(addon: str, index: int, entry: str | Obj, root: Path) -> list[Sourced]:
    if isinstance(entry, dict):
        return list(given_objects(deepcopy(entry), f"addons.{addon}.objects[{index}]"))
    path = root / Path(entry).expanduser()
    if objects := read_objects(path, rendered=False):
        return objects
    # A failed export would otherwise delete all that the file held.
    raise ConfigError(
        f"addons.{addon}.objects: {path} contains no object. If that is intended, remove it from the list."
    )


def _chart_identity(entry: Entry, chart: Path) -> tuple[str, str]:
    shown = run_helm(
        ["show", "chart", str(chart.absolute())],
        f"addons.{entry.name}.chart: {chart} is not a Helm chart",
        "Name a chart archive or a folder with a Chart.yaml; for rendered output use `manifests`.",
    )
    metadata = parse_mapping(shown, str(chart))
    return str(metadata["name"]), str(metadata["version"])


def _default_values(chart: Path) -> Obj:
    try:
        shown = run_helm(["show", "values", str(chart.absolute())], "", "")
        return next((each.value for each in documents(shown, str(chart), strict_keys=False) if each.value), {})
    except ConfigError:
        return {}  # They only inform. What is wrong with the chart shows when it is rendered.


def _refuse_other_addon(entry: Entry, chart_names: set[str]) -> None:
    other = next((CATALOG[name] for name in CATALOG.listable if CATALOG[name].chart.name in chart_names), None)
    if other and (entry.name not in CATALOG or entry.chart.name not in chart_names):
        raise ConfigError(
            f"addons.{entry.name}: its source is the chart {other.chart.name}. List that add-on under the name "
            f"`{other.name}`."
        )


def _chart_in(entry: Entry, objects: Sequence[Sourced]) -> tuple[str, str]:
    """Find the name and version of the chart that manifests were rendered from."""
    labelled = [chart for item in objects if (chart := chart_of(item.obj))[0]]
    versions, tops = dict(labelled), [item.template.partition("/")[0] for item in objects if item.template]
    if entry.name in BUILT_IN:
        _refuse_other_addon(entry, {*versions, *tops})
        return entry.chart.name, versions.get(entry.chart.name) or _version_by_image(entry, objects)
    # Without Helm's comments, a subchart of the catalog's can have more labels than its parent.
    names = tops or [name for name, _ in labelled if not releasing("", name)] or list(versions)
    name = mode(names or [entry.chart.name])
    _refuse_other_addon(entry, {name})
    return name, versions.get(name) or _version_by_image(entry, objects)


def _version_by_image(entry: Entry, objects: Sequence[Sourced]) -> str:
    controllers = (item.obj for item in objects if Kind.of(item.obj) in kinds.CONTROLLERS)
    return version_by_image(controllers, entry.chart.versioned_image, entry.chart.version_prefix)


def _namespace_of(entry: Entry, settings: AddonSettings, objects: Sequence[Sourced]) -> str:
    """Find the namespace that manifests were rendered for. They name it in many places, so it cannot be changed."""
    named = [item.obj for item in objects if namespace_of(item.obj)]
    used = [namespace_of(obj) for obj in named if Kind.of(obj) in kinds.WORKLOADS]
    if settings.namespace and used and settings.namespace not in used:
        raise ConfigError(
            f"addons.{entry.name}.namespace says {settings.namespace}, but the manifests were rendered for "
            f"{', '.join(sorted(set(used)))}. Render them again, or remove `namespace`."
        )
    is_clear = len(set(used)) == 1 or (used and entry.name not in BUILT_IN and entry.chart.namespace not in used)
    return settings.namespace or (mode(used) if is_clear else entry.chart.namespace)
