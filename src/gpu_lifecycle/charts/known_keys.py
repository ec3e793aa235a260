"""This module tells which keys of a user's values a chart does not know. Helm ignores those without a word.

A chart knows the keys of its defaults, its schema and its templates, and those of its subcharts under their names.
"""

import difflib
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from gpu_lifecycle.charts.contents import Chart, read_chart
from gpu_lifecycle.charts.template_reads import Key, reads_of
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.values import leaves

# Kubernetes' own maps. A chart's defaults give only examples of their keys.
_FREE_FORM = re.compile(r"(?i).*(labels|annotations|selector|resources|affinity|securityContext)")
_LEAST_LIKENESS = 0.7


@dataclass
class _Known:
    """This is a key that the chart knows, with the keys below it."""

    children: dict[str, "_Known"] = field(default_factory=dict)
    takes_any: bool = False

    def at(self, key: Iterable[str]) -> "_Known":
        return reduce(lambda known, name: known.children.setdefault(name, _Known()), key, self)

    def paths(self) -> Iterator[Key]:
        for name, child in self.children.items():
            yield (name,)
            yield from ((name, *below) for below in child.paths())


def unknown_keys(chart: Path, values: Obj, derived: Obj) -> dict[str, str]:
    """Map each key that the chart does not know to the likeliest one that it does, or "". `derived` counts as known."""
    if not values:
        return {}
    known = _Known()
    try:
        _learn_chart(known, read_chart(chart), values)
    except (OSError, ValueError, EOFError, RecursionError, tarfile.TarError, ConfigError):
        return {}  # Helm has accepted the chart, and this check only advises.
    for path, _ in leaves(derived):
        known.at(map(str, path))
    return {".".join(key): _likeliest(known, key) for key in _unknown(known, values, ())}


def _learn_chart(known: _Known, chart: Chart, values: Obj) -> None:
    _learn_defaults(known, chart.defaults)
    _learn_schema(known, chart.schema, chart.schema, values)
    # A value can be a template too, and a library's helpers read the values of the chart that includes them.
    in_values = (text for _, text in leaves([chart.defaults, values]) if isinstance(text, str))
    libraries = (each for each in chart.subcharts if each.metadata.get("type") == "library")
    reads = reads_of([*chart.texts, *in_values, *(text for each in libraries for text in each.texts)])
    for key in reads.named:
        known.at(key)
    for key in (*reads.whole, ("global",)):
        known.at(key).takes_any = True
    dependencies = chart.metadata.get("dependencies") or []
    for dependency in dependencies:
        for condition in filter(None, (dependency.get("condition") or "").split(",")):
            known.at(condition.strip().split("."))
        for tag in dependency.get("tags") or ():
            known.at(("tags", tag))
    for subchart in chart.subcharts:
        name = subchart.metadata.get("name", "")
        for alias in {each.get("alias") or name for each in dependencies if each.get("name") == name} or {name}:
            _learn_chart(known.at([alias]), subchart, values[alias] if isinstance(values.get(alias), dict) else {})


def _learn_defaults(known: _Known, defaults: Obj) -> None:
    for name, value in defaults.items():
        child = known.at([str(name)])
        if isinstance(value, dict) and value:
            _learn_defaults(child, value)
        else:
            child.takes_any = True


def _learn_schema(known: _Known, schema: Any, root: Any, value: Any) -> None:
    """Follow the schema only as far as the user's values go, as it can refer to itself."""
    if not isinstance(schema, dict) or not isinstance(value, dict):
        return
    if reference := schema.get("$ref"):
        target = dig(root, *reference.split("/")[1:]) if reference.startswith("#") else None
        known.takes_any |= target is None
        _learn_schema(known, target, root, value)
    known.takes_any |= bool(schema.get("patternProperties")) or isinstance(schema.get("additionalProperties"), dict)
    for name, below in schema.get("properties", {}).items():
        _learn_schema(known.at([name]), below, root, value.get(name))
    alternatives = (each for word in ("allOf", "anyOf", "oneOf") for each in schema.get(word, ()))
    for each in (*alternatives, schema.get("then"), schema.get("else")):
        _learn_schema(known, each, root, value)


def _unknown(known: _Known, values: Mapping[Any, Any], above: Key) -> Iterator[Key]:
    if known.takes_any or not known.children:
        return
    for name, value in values.items():
        key = (*above, str(name))
        if key[-1] not in known.children:
            yield key
        elif isinstance(value, dict) and not _FREE_FORM.fullmatch(key[-1]):
            yield from _unknown(known.children[key[-1]], value, key)


def _likeliest(known: _Known, key: Key) -> str:
    """Suggest a key beside it that is spelt alike, or else the same key at another depth if only one has it."""
    paths, spelt = list(known.paths()), ".".join(key)
    if spelt in map(".".join, paths):
        return spelt  # It has dots, as for `helm --set`.
    beside = {name.lower(): name for name in known.at(key[:-1]).children}
    if alike := difflib.get_close_matches(key[-1].lower(), beside, 1, _LEAST_LIKENESS):
        return ".".join((*key[:-1], beside[alike[0]]))
    elsewhere = [path for path in paths if path[-1] == key[-1] and (set(key) < set(path) or set(path) < set(key))]
    return ".".join(elsewhere[0]) if len(elsewhere) == 1 else ""
