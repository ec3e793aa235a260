"""This module reads Kubernetes objects from Helm's output, and objects and values from users' files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.rendered import Sourced
from gpu_lifecycle.model.yamlfile import documents, parse_mapping, read_text, refuse_numeric_versions

_SOURCE = re.compile(r"^# Source: (\S+)", re.MULTILINE)
_SUFFIXES = (".yaml", ".yml", ".json")


def read_values(path: Path) -> Obj:
    """Read a user's mapping, such as Helm values. A version that YAML would take for a number is refused."""
    text = read_text(path)
    values = parse_mapping(text, str(path))
    refuse_numeric_versions(text, str(path))
    return values


def read_objects(path: Path, *, rendered: bool) -> list[Sourced]:
    """Read the objects in a file, or in every manifest below a folder."""
    files = sorted(p for p in path.rglob("*") if p.suffix.lower() in _SUFFIXES) if path.is_dir() else [path]
    return [item for file in files for item in parse_objects(read_text(file), str(file), rendered=rendered)]


def parse_objects(text: str, origin: str, *, rendered: bool) -> Iterator[Sourced]:
    """Yield the objects in YAML text. If `rendered`, a repeated key is allowed: the later wins, as charts expect."""
    template = ""
    for document in documents(text, origin, strict_keys=not rendered):
        # A file under crds/ can hold several documents, and only the first names it.
        if source := _SOURCE.search(document.text, 0, 1000):
            template = source.group(1)
        place = f"{origin}, line {document.line + document.text.startswith(chr(10))}"
        yield from given_objects(document.value, place, template)
    if not rendered:
        refuse_numeric_versions(text, origin, only_changed=True)


def given_objects(value: Any, place: str, template: str = "") -> Iterator[Sourced]:
    """Yield an object, or the items of a `kind: List`. `place` says where it was given, for error messages."""
    for obj in _flattened(value):
        _require_object(obj, place)
        yield Sourced(obj, place, template)


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value:
        return [obj for item in value["items"] or [] for obj in _flattened(item)]
    return [] if value in (None, {}) else [value]


def _require_object(obj: Any, place: str) -> None:
    for path in (("apiVersion",), ("kind",), ("metadata", "name")):
        value = dig(obj, *path)
        if not value or not isinstance(value, str):
            raise ConfigError(
                f"{place}: this is not a Kubernetes object, because `{'.'.join(path)}` is missing or not text."
            )
    metadata = obj["metadata"]
    if not isinstance(metadata.get("namespace") or "", str) or "/" in metadata["name"]:
        raise ConfigError(f"{place}: the name and namespace must be text without a '/'.")
    for section in ("labels", "annotations"):
        entries = metadata.get(section) or {}
        if not isinstance(entries, dict) or not all(isinstance(v, str | None) for v in entries.values()):
            raise ConfigError(f"{place}: `metadata.{section}` must map names to text. Quote numbers and booleans.")
