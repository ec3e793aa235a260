"""A component's arguments as plain values: Outputs awaited, secrets noted, and stand-ins for what a preview lacks."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi.output import UNKNOWN, Unknown
from pydantic.alias_generators import to_camel

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.settings import Settings
from gpu_lifecycle.model.values import Path, leaves, whole_numbers
from gpu_lifecycle.plan.secrets import Secrets

# A chart is rendered with this in place of a value that is not known yet.
PLACEHOLDER = "known-at-up"
_SCALAR = (str, int, float, type(None), Unknown)


def as_given(value: Any, path: Path = ()) -> Any:
    """Spell settings as a stack file does, from models, tuples, paths and keys in snake case."""
    if isinstance(value, Settings):
        fields = type(value).model_fields
        value = {key: each for key, each in value if key in value.model_fields_set or each != fields[key].default}
    if isinstance(value, Mapping):
        is_ours = path == () or (path[0] == "addons" and len(path) == 2)
        keys = {key: to_camel(key) if is_ours and "_" in str(key) else key for key in value}
        return {keys[key]: as_given(child, (*path, keys[key])) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [as_given(child, (*path, index)) for index, child in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if path[2:3] in (("values",), ("objects",)) and not (isinstance(value, _SCALAR) or is_pending(value)):
        raise ConfigError(
            f"{'.'.join(map(str, path))}: a {type(value).__name__} cannot be written as YAML. Use dicts, lists, text "
            "and numbers, with the keys that Kubernetes has."
        )
    return value


def is_pending(value: Any) -> bool:
    return any(isinstance(leaf, pulumi.Output) or inspect.isawaitable(leaf) for _, leaf in leaves(value))


def unknown_paths(value: Any) -> list[str]:
    return [".".join(map(str, path)) for path, leaf in leaves(value) if isinstance(leaf, Unknown)]


@dataclass
class Resolver:
    """Awaits the Outputs in a value, and collects their secrets and the resources that they come from."""

    secrets: list[str] = field(default_factory=list)
    resources: set[pulumi.Resource] = field(default_factory=set)

    async def resolve(self, value: Any, path: Path = ()) -> Any:
        """Return the value without Outputs. One that a preview does not know becomes `UNKNOWN`."""
        if isinstance(value, dict):
            return {key: await self.resolve(child, (*path, key)) for key, child in value.items()}
        if isinstance(value, list):
            return [await self.resolve(child, (*path, index)) for index, child in enumerate(value)]
        if not is_pending(value):
            return value
        output = value if isinstance(value, pulumi.Output) else pulumi.Output.from_input(value)
        self.resources |= await output.resources()
        if not await output.is_known():
            return UNKNOWN
        plain = whole_numbers(await self.resolve(as_given(await output.future(with_unknowns=True), path), path))
        if await output.is_secret():
            self.secrets += [str(leaf) for place, leaf in leaves(plain, path) if _is_secret(leaf, place, path)]
        return plain


def _is_secret(leaf: Any, place: Path, output: Path) -> bool:
    """Of a secret mapping, only its content counts. A kind or a namespace would match half of every chart."""
    if isinstance(leaf, bool | Unknown | None):
        return False
    is_identity = place[2:3] == ("objects",) and place[4:] in _IDENTITY
    return place == output or (not is_identity and not {"values", "objects", "password"}.isdisjoint(place))


_IDENTITY = ((), ("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))


def assumed(value: Any, *, placeholders: bool, path: Path = ()) -> Any:
    """Return settings that can be rendered. What is unknown is left out, or with `placeholders` stood in for."""
    if isinstance(value, dict):
        children = {key: assumed(child, placeholders=placeholders, path=(*path, key)) for key, child in value.items()}
        is_published = len(path) == 2 and path[1] in CATALOG and children.keys().isdisjoint(("chart", "manifests"))
        if is_published and isinstance(children.get("version"), Unknown):
            children["version"] = CATALOG[str(path[1])].chart.newest
        return {key: child for key, child in children.items() if not isinstance(child, Unknown)}
    if isinstance(value, list):
        items = (assumed(child, placeholders=placeholders, path=(*path, index)) for index, child in enumerate(value))
        return [item for item in items if not isinstance(item, Unknown)]
    match path:
        case ("addons", _, "values", _, *_) | ("addons", _, "objects", _, _, *_) if placeholders:
            return PLACEHOLDER if isinstance(value, Unknown) else value
    return value


def with_unknowns(obj: Obj) -> Obj:
    """Mark the fields that a placeholder reached as unknown, so that a preview shows them as such."""
    shown: Obj = Secrets([PLACEHOLDER]).wrapped(obj, lambda _: UNKNOWN)
    identity = {key: obj["metadata"][key] for key in ("name", "namespace") if key in obj["metadata"]}
    return {**shown, "metadata": shown["metadata"] | identity}


def hidden(value: Any, secrets: Secrets) -> Any:
    """Make the whole value a secret if it shows one."""
    return pulumi.Output.secret(value) if secrets.masked(value) != value else value
