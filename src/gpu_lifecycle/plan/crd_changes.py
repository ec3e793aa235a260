"""This module tells what a new CRD would do to stored objects. A change that touches no object is harmless."""

from collections.abc import Iterator
from typing import Any

from gpu_lifecycle.model.crds import converter_of, schema_of, served_versions, stored_kind
from gpu_lifecycle.model.objects import Kind, Obj, dig
from gpu_lifecycle.plan.schema import misfits


def harms(obj: Obj, old: Obj, new: Obj, *, count_defaults: bool = True) -> list[str]:
    """List what `new` would do to `obj`, as `old` serves it. Status is left out, as its controller rewrites it."""
    version, new_versions = Kind.of(obj).version, served_versions(new)
    before = schema_of(served_versions(old)[version])
    # Without a converter, the same fields are simply read as the new storage version.
    targets = {version, *([] if converter_of(new) else [stored_kind(new).version])} & new_versions.keys()
    body = {key: value for key, value in obj.items() if key != "status"}
    known, found = set(misfits(body, old)), []
    for target in sorted(targets):
        after = schema_of(new_versions[target])
        kept = {**_without_stale_defaults(body, before, after), "apiVersion": f"{Kind.of(obj).group}/{target}"}
        found += [_as_harm(problem) for problem in misfits(kept, new) if problem not in known]
        found += _new_defaults(body, before, after, "") if count_defaults else ()
    return list(dict.fromkeys(found))


def _as_harm(misfit: str) -> str:
    path, unknown, _ = misfit.partition(" is not a known field")
    return f"{path} would be dropped" if unknown else misfit


def _below(schema: Obj, key: str | None) -> Obj:
    """Return the schema of a field or, if `key` is None, of a list's items."""
    fields = schema.get("properties", {})
    child = schema.get("items") if key is None else fields.get(key, schema.get("additionalProperties"))
    return child if isinstance(child, dict) else {}


def _without_stale_defaults(value: Any, old: Obj, new: Obj) -> Any:
    """Leave out each dropped field that only holds its old default, since nobody chose that value."""
    if isinstance(value, list):
        return [_without_stale_defaults(item, _below(old, None), _below(new, None)) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: _without_stale_defaults(child, _below(old, key), _below(new, key)) for key, child in value.items()}
    return {
        key: child
        for key, child in kept.items()
        if _below(new, key) or not _below(old, key) or child not in ({}, _below(old, key).get("default", {}))
    }


def _new_defaults(value: Any, old: Obj, new: Obj, path: str) -> Iterator[str]:
    """Yield each field that could have been set, was left unset, and would now get a default."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _new_defaults(item, _below(old, None), _below(new, None), f"{path}[{index}]")
    elif isinstance(value, dict):
        prefix = f"{path}." if path else ""
        for key in sorted(old.get("properties", {}).keys() - value.keys() - {"status"}):
            if default := _below(new, key).get("default"):
                yield f"{prefix}{key} is unset, and would become {default!r}"
        for key, child in value.items():
            yield from _new_defaults(child, _below(old, key), _below(new, key), prefix + key)


def new_rules(old: Any, new: Any) -> Iterator[str]:
    """Yield the CEL rules that two schemas' common fields gain. Only the API server can evaluate them."""
    if old and new:
        had = {each["rule"] for each in old.get("x-kubernetes-validations", [])}
        yield from (each["rule"] for each in new.get("x-kubernetes-validations", []) if each["rule"] not in had)
        for key in (None, *old.get("properties", {})):
            yield from new_rules(_below(old, key), _below(new, key))


def lost_versions(live: Obj, new: Obj) -> list[str]:
    """Return the stored versions that the new CRD lacks. The API server refuses such a CRD."""
    names = {version["name"] for version in new["spec"]["versions"]}
    return [name for name in dig(live, "status", "storedVersions", default=[]) if name not in names]


def common_version(live: Obj, new: Obj) -> str:
    """Return a version that both CRDs serve, to which the objects can be moved first, or ""."""
    shared = [name for name in served_versions(live) if name in served_versions(new)]
    return next((name for name in (stored_kind(new).version, stored_kind(live).version, *shared) if name in shared), "")


def needs_recreating(live: Obj, new: Obj) -> str:
    """Say why no update can turn the live CRD into the new one, or ""."""
    if live["spec"]["scope"] != new["spec"]["scope"]:
        return f"Its scope changes from {live['spec']['scope']} to {new['spec']['scope']}"
    if (lost := lost_versions(live, new)) and not common_version(live, new):
        return f"It drops {', '.join(lost)}, and serves no version that the old one does"
    return ""
