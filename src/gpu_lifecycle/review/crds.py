"""This module summarises and compares CRDs by version and field. A schema can be megabytes, and is never shown."""

from collections.abc import Iterator

from gpu_lifecycle.model.crds import converter_of, schema_of, served_versions, stored_kind
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.text import count, some

_NO_CONSTRAINT = ("description", "title", "example", "externalDocs", "properties", "items", "additionalProperties")


def _fields(schema: Obj, path: str = "") -> Iterator[tuple[str, Obj]]:
    """Yield each field's path, with the constraints that the schema puts on that field itself."""
    yield path, {key: value for key, value in schema.items() if key not in _NO_CONSTRAINT}
    for name, child in schema.get("properties", {}).items():
        yield from _fields(child, f"{path}.{name}" if path else name)
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _fields(schema[key], path + suffix)


def _outermost(paths: set[str]) -> list[str]:
    return sorted(
        path for path in paths if (path[:-2] if path.endswith("[]") else path.rpartition(".")[0]) not in paths
    )


def describe(crd: Obj) -> list[str]:
    stored = stored_kind(crd).version
    return [
        f"{name}{' (stored)' if name == stored else ''}: {count(len(list(_fields(schema_of(version)))) - 1, 'field')}"
        for name, version in served_versions(crd).items()
    ]


def compare(before: Obj, after: Obj) -> list[str]:
    old, new = served_versions(before), served_versions(after)
    lines = [f"{name}: no longer served" for name in old if name not in new]
    lines += [f"{name}: newly served" for name in new if name not in old]
    for subject, was, becomes in (
        ("stored version", stored_kind(before).version, stored_kind(after).version),
        ("scope", before["spec"]["scope"], after["spec"]["scope"]),
        ("conversion webhook", converter_of(before), converter_of(after)),
    ):
        if was != becomes:
            lines.append(f"{subject}: {was or 'none'} -> {becomes or 'none'}")
    for name in (name for name in new if name in old):
        lines += [f"{name}: {line}" for line in _version_changes(old[name], new[name])]
    return lines


def _version_changes(before: Obj, after: Obj) -> Iterator[str]:
    old, new = dict(_fields(schema_of(before))), dict(_fields(schema_of(after)))
    changed = sorted(path or "(top level)" for path in old.keys() & new.keys() if old[path] != new[path])
    for verb, paths in (
        ("removed", _outermost(old.keys() - new.keys())),
        ("with changed validation", changed),
        ("added", _outermost(new.keys() - old.keys())),
    ):
        if paths:
            yield f"{count(len(paths), 'field')} {verb}: {some(paths)}"
    if before.get("subresources", {}) != after.get("subresources", {}):
        yield "its subresources change"
