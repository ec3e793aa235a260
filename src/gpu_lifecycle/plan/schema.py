"""This module checks whether an object fits a CRD's schema, and whether one CRD accepts all that another does."""

import operator
import re
from collections.abc import Iterator
from typing import Any

from gpu_lifecycle.model.crds import schema_of, served_versions, stored_kind
from gpu_lifecycle.model.objects import Kind, Obj
from gpu_lifecycle.model.text import suggest

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
_MEASURES: dict[type, tuple[str, str, str]] = {
    str: (" characters", "minLength", "maxLength"),
    list: (" items", "minItems", "maxItems"),
    dict: (" fields", "minProperties", "maxProperties"),
}
_OPEN = "x-kubernetes-preserve-unknown-fields"
_ENVELOPE = ("apiVersion", "kind", "metadata")
_COMPARED_APART = {"description", "title", "example", "properties", "items", "additionalProperties", "required", "enum"}


def misfits(obj: Obj, crd: Obj) -> list[str]:
    """List what strict validation is sure to reject: versions, fields, types, enums, bounds and patterns."""
    versions = served_versions(crd)
    version = Kind.of(obj).version
    if version not in versions:
        return [f"version {version} is not served; use {stored_kind(crd).api_version}"]
    return list(_misfits(obj, {**schema_of(versions[version]), "x-kubernetes-embedded-resource": True}, ""))


def _misfits(value: Any, schema: Obj, path: str) -> Iterator[str]:
    expected = schema.get("type")
    if value is None:
        return
    value = int(value) if expected == "integer" and isinstance(value, float) and value.is_integer() else value
    if expected in _TYPES and type(value) not in _TYPES[expected]:
        yield f"{path} must be of type {expected}"
    elif "enum" in schema and value not in schema["enum"]:
        yield f"{path} must be one of {', '.join(map(str, schema['enum']))}"
    elif breach := _breach(value, schema):
        yield f"{path} {breach}"
    if isinstance(value, list) and expected in ("array", None):
        for index, item in enumerate(value):
            yield from _misfits(item, schema.get("items", {_OPEN: True}), f"{path}[{index}]")
    elif isinstance(value, dict) and expected in ("object", None):
        yield from _field_misfits(value, schema, f"{path}." if path else "")


def _breach(value: Any, schema: Obj) -> str:
    if type(value) in (int, float):
        size, unit, low, high = value, "", "minimum", "maximum"
    elif type(value) in _MEASURES:
        size, (unit, low, high) = len(value), _MEASURES[type(value)]
    else:
        return ""
    for bound, is_beyond, words in (
        (low, operator.lt, ("at least", "above")),
        (high, operator.gt, ("at most", "below")),
    ):
        is_open = bool(schema.get(f"exclusive{bound.capitalize()}"))
        if bound in schema and (is_beyond(size, schema[bound]) or (is_open and size == schema[bound])):
            return f"must {'have' if unit else 'be'} {words[is_open]} {schema[bound]}{unit}"
    pattern = schema.get("pattern") if isinstance(value, str) else None
    return f"must match {pattern}" if pattern and _mismatches(pattern, value) else ""


def _mismatches(pattern: str, text: str) -> bool:
    if "[:" in pattern:
        return False  # Python would misread Go's named classes.
    try:
        return not re.search(pattern, text, re.ASCII)
    except re.error:
        return False


def _field_misfits(value: Obj, schema: Obj, prefix: str) -> Iterator[str]:
    properties, others = schema.get("properties", {}), schema.get("additionalProperties")
    for key in schema.get("required", []):
        if key not in value and "default" not in properties.get(key, {}):
            yield f"{prefix}{key} is required"
    for key, child in value.items():
        if key in _ENVELOPE and schema.get("x-kubernetes-embedded-resource"):
            continue
        if key in properties or isinstance(others, dict):
            yield from _misfits(child, properties.get(key, others), prefix + key)
        elif not others and not schema.get(_OPEN):
            yield f"{prefix}{key} is not a known field. {suggest(key, properties) if properties else ''}".strip()


def accepts_all_of(newer: Obj, older: Obj) -> bool:
    """Tell whether `newer` can replace `older` with no effect on any stored object. In doubt, say no."""
    new_versions = served_versions(newer)
    return (
        newer["spec"]["scope"] == older["spec"]["scope"]
        and stored_kind(newer).version == stored_kind(older).version
        and {v["name"] for v in older["spec"]["versions"]} <= {v["name"] for v in newer["spec"]["versions"]}
        and all(
            name in new_versions
            and set(version.get("subresources", {})) <= set(new_versions[name].get("subresources", {}))
            and _covers(schema_of(new_versions[name]), schema_of(version))
            for name, version in served_versions(older).items()
        )
    )


def _covers(new: Any, old: Any) -> bool:
    if not isinstance(new, dict) or not isinstance(old, dict):
        return bool(new == old)
    if any(new.get(key) != old.get(key) for key in {*new, *old} - _COMPARED_APART):
        return False
    if not set(new.get("required", [])) <= set(old.get("required", [])):
        return False
    if "enum" in new and ("enum" not in old or any(value not in new["enum"] for value in old["enum"])):
        return False
    new_fields, old_fields = new.get("properties", {}), old.get("properties", {})
    if old.get(_OPEN) and new_fields.keys() - old_fields.keys():
        return False  # Stored objects may hold anything under the new name.
    return all(_covers(new_fields.get(name), field) for name, field in old_fields.items()) and all(
        _covers(new.get(key), old.get(key)) for key in ("items", "additionalProperties")
    )
