"""This module finds secret values again in what Helm rendered from them."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, annotations_of
from gpu_lifecycle.model.ownership import SECRET_PLACES
from gpu_lifecycle.model.settings import MASKED
from gpu_lifecycle.model.values import leaves

# Shorter fragments of a secret's lines would match by chance.
_SHORTEST_LINE = 8
_IDENTITY = ("name", "namespace")


class Secrets:
    """This holds a stack's secret values, and recognises them in plain, JSON-escaped or base64 form."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._forms: set[str] = set()
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        self._forms = self._forms | {form for value in values if value.strip() for form in _forms(value)}

    def seal(self, obj: Obj, wrap: Callable[[Any], Any]) -> Obj:
        """Return a copy in which each leaf that shows a secret, and each value of a Secret, is wrapped."""
        sealed: Obj = self.wrapped(obj, wrap) if self._forms else dict(obj)
        sealed |= {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
        sealed["metadata"] = sealed["metadata"] | {k: v for k, v in obj["metadata"].items() if k in _IDENTITY}
        if Kind.of(obj) == kinds.SECRET:
            sealed |= {key: wrap(obj[key]) for key in ("data", "stringData") if key in obj}
        return sealed

    def values_in(self, obj: Obj) -> list[Any]:
        """Return the values that `seal` would wrap."""
        found: list[Any] = []
        self.seal(obj, found.append)
        return list(filter(None, found))

    def places(self, obj: Obj) -> dict[str, str]:
        """Build the annotation that `placed_values` reads. It measures the text around a secret, not the secret."""
        found = []
        for path, leaf in leaves(obj) if self._forms and Kind.of(obj) != kinds.SECRET else ():
            if shown := [form for form in self._forms if isinstance(leaf, str) and form in leaf]:
                end = max(leaf.rindex(form) + len(form) for form in shown)
                found.append([min(map(leaf.index, shown)), len(leaf) - end, *path])
        return {SECRET_PLACES: json.dumps(found, separators=(",", ":"))} if found else {}

    def texts_for(self, objects: Sequence[Obj]) -> list[str]:
        """Return what no log of these objects' pods may show, the longest first: secrets, and the data of Secrets."""
        data = (text for secret in kinds.SECRET.among(objects) for text in _values_of(secret))
        forms = (form for text in data if len(text.strip()) >= _SHORTEST_LINE for form in _forms(text))
        return sorted(self._forms.union(forms), key=lambda form: (-len(form), form))

    def masked(self, value: Any) -> Any:
        return self.wrapped(value, lambda _: MASKED)

    def redact(self, text: str) -> str:
        for form in sorted(self._forms, key=len, reverse=True):
            text = text.replace(form, MASKED)
        return text

    def wrapped(self, value: Any, wrap: Callable[[Any], Any]) -> Any:
        """Return a copy in which each leaf that shows a secret is wrapped."""
        if isinstance(value, dict):
            return {key: self.wrapped(child, wrap) for key, child in value.items()}
        if isinstance(value, list):
            return [self.wrapped(child, wrap) for child in value]
        return wrap(value) if any(form in str(value) for form in self._forms) else value


def placed_values(live: Obj) -> Iterator[str]:
    """Yield the secrets that a live object shows, going by its annotation. Anyone may have edited either."""
    with suppress(ValueError, TypeError):
        for before, after, *path in json.loads(annotations_of(live).get(SECRET_PLACES, "[]")):
            with suppress(LookupError, TypeError):
                if isinstance(leaf := reduce(getitem, path, live), str):
                    yield leaf[before : len(leaf) - after]


def _values_of(secret: Obj) -> Iterator[str]:
    yield from map(str, secret.get("stringData", {}).values())
    for text in secret.get("data", {}).values():
        with suppress(ValueError):  # The API server will say what is wrong with it.
            yield base64.b64decode(str(text)).decode()


def _forms(value: str) -> set[str]:
    lines = {line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE}
    escaped = (json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    forms = {value.strip(), *escaped, base64.b64encode(value.encode()).decode(), *lines}
    # Inside a longer base64 text, the value can start at any of three offsets.
    for offset in range(3):
        data = value.encode()[offset:]
        if len(data) >= _SHORTEST_LINE:
            forms.add(base64.b64encode(data[: len(data) // 3 * 3]).decode())
    return forms
