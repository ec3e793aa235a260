"""This module keeps the first of each value that a chart makes anew at every render, such as a password or a CA.

Two renders show which values those are. Under Helm a chart would `lookup` the earlier one, and here it sees no cluster.
"""

import base64
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.managed import Step, path_text, value_at
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of, namespace_of
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.model.releases import hook_events
from gpu_lifecycle.model.rendered import Rendered
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.values import Path, at_path, leaves
from gpu_lifecycle.plan.hooks import is_lasting
from gpu_lifecycle.plan.secrets import Secrets

_PEM = re.compile(r"\s*-----BEGIN .*-----\s*", re.DOTALL)
# A UUID is one word, since two of them can share one of their short groups by chance.
_WORD = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[a-z0-9]{3,}", re.IGNORECASE | re.ASCII)
_MOST_PINS = 20
_SHORTEST_SECRET = 8  # A shorter text would be found in other values by chance.


@dataclass(frozen=True, eq=False)
class _Field:
    """A field that two renders disagree on, with the text that each gives it."""

    obj: Obj
    path: Path
    first: str
    second: str

    @property
    def is_stamp(self) -> bool:
        """A checksum, a time or a suffix, which is there to make an object differ when the release changes."""
        is_jobs_name = _may_be_renamed(self.obj) and self.path[-2:] == ("metadata", "name")
        return is_jobs_name or self.path[-3:-1] in (("metadata", "annotations"), ("metadata", "labels"))

    @property
    def is_whole(self) -> bool:
        """Nothing in it comes from the values, so keeping it ignores no change of theirs. A salted hash does."""
        if _PEM.fullmatch(self.first):
            return True
        words = (set(_WORD.findall(text)) for text in (self.first, self.second))
        return not set.intersection(*words) and not re.search(r"\$2[aby]\$", self.first)

    @property
    def steps(self) -> tuple[Step, ...]:
        """List items go by name, as a change of values can move them."""
        items = (at_path(self.obj, self.path[: depth + 1]) for depth in range(len(self.path)))
        return tuple(
            step if isinstance(step, str) else (("name", item.get("name") if isinstance(item, dict) else step),)
            for step, item in zip(self.path, items, strict=True)
        )

    def on(self, live: Obj | None) -> str:
        if live and Kind.of(live) == kinds.SECRET:
            return _decoded(live, ("data", self.path[-1]), value_at(live, ("data", str(self.path[-1]))) or "")
        found: Any = live
        for depth, step in enumerate(self.steps):
            is_unnamed = isinstance(found, list) and not any(isinstance(i, dict) and "name" in i for i in found)
            found = self._item_of(found, depth) if is_unnamed else value_at(found, (step,))
        return _decoded(self.obj, self.path, found) if isinstance(found, str) else ""

    def _item_of(self, live: list[Any], depth: int) -> Any:
        """Where a list has grown or shrunk, a generated item is the one that no planned item equals."""
        planned, index = at_path(self.obj, self.path[:depth]), int(self.path[depth])
        if len(live) == len(planned) and live[index] not in planned:
            return live[index]
        others = [item for item in live if item not in planned and len(item) == len(planned[index])]
        return others[0] if len(others) == 1 else None

    def write(self, text: str) -> None:
        value = base64.b64encode(text.encode("latin-1")).decode() if _is_encoded(self.obj, self.path) else text
        at_path(self.obj, self.path[:-1])[self.path[-1]] = value

    def __str__(self) -> str:
        return f"{path_text(self.steps)} of {Ref.of(self.obj)}"


def with_first_values(rendered: Rendered, read: Callable[[Ref], Obj | None], secrets: Secrets) -> Rendered:
    """Give each generated value what the cluster has for it, and add those that are secret to `secrets`."""
    if not rendered.second_render:
        return rendered
    items = deepcopy(rendered.chart_objects)
    fields = list(_differences(rendered, [item.obj for item in items]))
    stamps, others = ([each for each in fields if each.is_stamp is wanted] for wanted in (True, False))
    whole, read = [each for each in others if each.is_whole], cache(read)
    live = {
        each: each.on(read(Kind.of(each.obj).named(name_of(each.obj), namespace_of(each.obj) or rendered.namespace)))
        for each in whole
    }
    kept = {each.first: text for each, text in live.items() if text}
    renewed = _incomplete_sets([each for each in whole if _PEM.fullmatch(each.first) and _lasts(each.obj)], kept)
    final = {
        each: each.first if each.first in renewed else live[each] or kept.get(each.first, each.first) for each in whole
    }
    for each in fields:
        each.write("" if each in final or each.is_stamp else _substituted(rendered, each, dict.fromkeys(final, "")))
    steady_digest = digest([item.obj for item in items])
    for each in others:
        each.write(final[each] if each in final else _substituted(rendered, each, final))
    secrets.add(text for text in final.values() if len(text) >= _SHORTEST_SECRET and "BEGIN CERTIFICATE" not in text)
    is_salted = any(not hook_events(each.obj) for each in whole)
    _stamp(stamps, [item.obj for item in items if not hook_events(item.obj)], None if is_salted else secrets)
    return replace(rendered, chart_objects=items, second_render=[], steady_digest=steady_digest)


def _lasts(obj: Obj) -> bool:
    events = hook_events(obj)
    return not events or (any(event.endswith("-install") for event in events) and is_lasting(obj))


def _incomplete_sets(pems: Sequence[_Field], kept: Collection[str]) -> set[str]:
    """A certificate works only with its own key and CA. So where the cluster lacks one of them, all are made anew."""
    from gpu_lifecycle.model.certificates import belong_together

    texts = {each.first for each in pems}
    found = texts.difference(kept)
    while found and (more := {text for text in texts - found if any(belong_together(text, one) for one in found)}):
        found |= more
    return found


def _may_be_renamed(obj: Obj) -> bool:
    return Kind.of(obj) == kinds.JOB or (Kind.of(obj) == kinds.POD and bool(hook_events(obj)))


def _differences(rendered: Rendered, objects: Sequence[Obj]) -> Iterator[_Field]:
    if len(objects) != len(rendered.second_render):
        raise _refusal(rendered, "the number of its objects")
    for obj, other in zip(objects, rendered.second_render, strict=True):
        firsts, seconds = (dict(leaves(each)) if obj != other else {} for each in (obj, other))
        for path in sorted(firsts.keys() | seconds.keys(), key=str):
            first, second = firsts.get(path), seconds.get(path)
            if first == second:
                continue
            is_name = path == ("metadata", "name") and not _may_be_renamed(obj)
            if is_name or not (isinstance(first, str) and isinstance(second, str)):
                raise _refusal(rendered, f"{'.'.join(map(str, path))} of a {obj['kind']}")
            yield _Field(obj, path, _decoded(obj, path, first), _decoded(obj, path, second))


def _substituted(rendered: Rendered, field: _Field, final: Mapping[_Field, str]) -> str:
    """Put the kept values into a text that holds them, such as a database's address with its password."""
    first, second = field.first, field.second
    for each, text in final.items():
        first, second = first.replace(each.first, text), second.replace(each.second, text)
    if first != second:
        raise _refusal(rendered, str(field))
    return first


def _stamp(fields: Sequence[_Field], objects: Sequence[Obj], secrets: Secrets | None) -> None:
    """Make these fields follow all else of the chart. Secrets count only beside a random value, which salts them."""
    mark = digest([secrets.seal(obj, lambda _: "") if secrets else obj for obj in objects]) if fields else ""
    for each in fields:
        first, second = (name.rpartition("-")[0].rstrip("-0123456789") for name in (each.first, each.second))
        stem = first if first and first == second else "job"
        each.write(f"{stem[:54]}-{mark[:8]}" if each.path[-2] == "metadata" else mark[:16])


def _is_encoded(obj: Obj, path: Path) -> bool:
    return path[-1] == "caBundle" or (path[0] == "data" and Kind.of(obj) == kinds.SECRET)


def _decoded(obj: Obj, path: Path, text: str) -> str:
    try:
        return base64.b64decode(text).decode("latin-1") if _is_encoded(obj, path) else text
    except ValueError:
        raise ConfigError(f"{Ref.of(obj)}: {path[-1]} must be in base64. Check the chart's values.") from None


def _refusal(rendered: Rendered, what: str) -> ConfigError:
    words = set(re.findall(r"[a-z]{4,}", what.partition(" of ")[0].lower()))
    pins = sorted(rendered.pins, key=lambda key: -sum(word in key.lower() for word in words))
    keys = some((f"`{key}`" for key in pins), _MOST_PINS)
    return ConfigError(
        f"addons.{rendered.addon}: each render of the chart changes {what}, and the first result cannot be reused. "
        + (f"Pin it in `values`: the templates that generate it read {keys}. " if keys else "")
        + f"{'Or render' if keys else 'Render'} the chart once with `helm template`, and give that as `manifests`."
    )
