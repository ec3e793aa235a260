"""This module turns an add-on's settings into its objects, whether they name a chart or plain manifests."""

import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.charts.fetch import locate_chart
from gpu_lifecycle.charts.helm import Capabilities, run_helm, template
from gpu_lifecycle.charts.known_keys import unknown_keys
from gpu_lifecycle.charts.manifests import given_objects, parse_objects, read_objects, read_values
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Kind, Obj, labels_of, namespace_of
from gpu_lifecycle.model.rendered import Rendered, Sourced
from gpu_lifecycle.model.settings import AddonSettings, RepositorySettings, same_version
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.model.workloads import containers, image_name, image_tag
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
    defaults, unknown, values = {}, {}, merge(users, derived)
    if settings.manifests:
        objects = read_objects(root / Path(settings.manifests).expanduser(), rendered=True)
        version, namespace = _version_of(entry, objects), _namespace_of(entry, settings, objects)
    else:
        chart = locate_chart(entry, settings, root, repositories)
        defaults = _default_values(chart)
        version, namespace = _chart_version(entry, chart), settings.namespace or entry.chart.namespace
        text = template(chart, settings.release or entry.chart.release, namespace, values, capabilities)
        objects = list(parse_objects(text, f"the rendered {name} chart", rendered=True))
        unknown = unknown_keys(chart, users, derived)
    if not any(Kind.of(item.obj) in kinds.WORKLOADS for item in objects):
        # An empty or cut-off render would otherwise uninstall what it lacks.
        raise ConfigError(f"addons.{name}: {settings.manifests or 'the chart'} holds no workload. Render it again.")
    if settings.version and version and not same_version(settings.version, version):
        raise ConfigError(f"addons.{name}.version says {settings.version}, but the source is {version}. Correct one.")
    own = [item for index, each in enumerate(settings.objects) for item in _own_objects(name, index, each, root)]
    return Rendered(name, version or settings.version or "unknown", namespace, objects, own, defaults, values, unknown)


def _own_objects(addon: str, index: int, entry: str | Obj, root: Path) -> list[Sourced]:
    if isinstance(entry, dict):
        return list(given_objects(deepcopy(entry), f"addons.{addon}.objects[{index}]"))
    path = root / Path(entry).expanduser()
    if objects := read_objects(path, rendered=False):
        return objects
    # A failed export would otherwise delete all that the file held.
    raise ConfigError(f"addons.{addon}.objects: {path} holds no object. If that is meant, take it off the list.")


def _chart_version(entry: Entry, chart: Path) -> str:
    shown = run_helm(
        ["show", "chart", str(chart.absolute())],
        f"addons.{entry.name}.chart: {chart} is no Helm chart",
        "Name a chart archive or a folder with a Chart.yaml; for rendered output use `manifests`.",
    )
    metadata = parse_mapping(shown, str(chart))
    _refuse_other_addon(entry, {metadata["name"]})
    return str(metadata["version"])


def _default_values(chart: Path) -> Obj:
    try:
        shown = run_helm(["show", "values", str(chart.absolute())], "", "")
        return next((each.value for each in documents(shown, str(chart), strict_keys=False) if each.value), {})
    except ConfigError:
        return {}  # They only inform. What is wrong with the chart shows when it is rendered.


def _refuse_other_addon(entry: Entry, chart_names: set[str]) -> None:
    other = next((other for other in CATALOG.values() if other.chart.name in chart_names), None)
    if other and entry.chart.name not in chart_names:
        raise ConfigError(
            f"addons.{entry.name}: its source is the chart {other.chart.name}. List that as `{other.name}`."
        )


def _version_of(entry: Entry, objects: Sequence[Sourced]) -> str:
    labels = (labels_of(item.obj).get("helm.sh/chart") or "" for item in objects)
    charts = {m[1]: m[2] for label in labels if (m := re.fullmatch(r"(.+?)-(v?\d+\.\d+\.\d+.*)", label))}
    _refuse_other_addon(entry, {*charts, *(item.template.partition("/")[0] for item in objects)})
    if entry.chart.name in charts:
        return str(charts[entry.chart.name]).replace("_", "+")
    images = (c for item in objects if Kind.of(item.obj) in kinds.CONTROLLERS for c in containers(item.obj))
    tag = next((image_tag(c) for c in images if image_name(c) == entry.chart.versioned_image), "")
    return entry.chart.version_prefix + tag.removeprefix("v") if re.match(r"v?\d+\.\d+\.\d+", tag) else ""


def _namespace_of(entry: Entry, settings: AddonSettings, objects: Sequence[Sourced]) -> str:
    """Find the namespace that manifests were rendered for. They name it in many places, so it cannot be changed."""
    used = {namespace_of(item.obj) for item in objects if Kind.of(item.obj) in kinds.WORKLOADS} - {""}
    if settings.namespace and used and settings.namespace not in used:
        raise ConfigError(
            f"addons.{entry.name}.namespace says {settings.namespace}, but the manifests were rendered for "
            f"{', '.join(sorted(used))}. Render them again, or remove `namespace`."
        )
    return settings.namespace or (used.pop() if len(used) == 1 else entry.chart.namespace)
