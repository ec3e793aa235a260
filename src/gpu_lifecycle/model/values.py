"""This module merges nested values as Helm does, and walks their leaves."""

from collections.abc import Iterator, Mapping
from typing import Any

Path = tuple[str | int, ...]


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the layers, of which later ones win. Mappings merge; all else, lists and null included, replaces."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            both_mappings = isinstance(value, dict) and isinstance(below, dict)
            merged[key] = merge(merged[key], value) if both_mappings else value
    return merged


def has_merged(value: Any, patch: Any) -> bool:
    """Tell whether a JSON merge patch would change nothing. Kubernetes drops an empty list as it does a null."""
    if isinstance(patch, dict):
        below = value if isinstance(value, dict) else {}
        return all(has_merged(below.get(key), child) for key, child in patch.items())
    return bool(value == patch or (value is None and patch == []))


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from leaves(child, (*path, index))
    else:
        yield path, value


def at_path(value: Any, path: Path) -> Any:
    return at_path(value[path[0]], path[1:]) if path else value


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(child) for key, child in value.items() if child is not None}
    if isinstance(value, list):
        return [without_nulls(child) for child in value]
    return value


def nested(dotted_key: str, value: Any) -> dict[str, Any]:
    head, _, rest = dotted_key.partition(".")
    return {head: nested(rest, value) if rest else value}


def whole_numbers(value: Any) -> Any:
    """Pulumi hands every number back as a float."""
    if isinstance(value, dict):
        return {key: whole_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [whole_numbers(child) for child in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
