"""This module lists the differences between two versions of one object, field by field."""

import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from gpu_lifecycle.model.secret_values import SecretValue
from gpu_lifecycle.review.masking import MASK, has_secret, masked


@dataclass(frozen=True)
class FieldChange:
    """A field change holds a field's old and new values, with secrets masked. None stands for an absent field."""

    path: str
    before: Any
    after: Any

    @classmethod
    def of(cls, path: str, before: Any, after: Any) -> "FieldChange":
        # What replaces a secret, or was replaced by one, is likely one too.
        if has_secret([before, after]) and before is not None and after is not None:
            return cls(path, MASK, MASK)
        return cls(path, masked(before), masked(after))

    def to_json(self) -> dict[str, Any]:
        return {"path": self.path, "before": self.before, "after": self.after}

    def lines(self) -> list[str]:
        if self.before is None:
            return [f"{self.path}: added {_shown(self.after)}"]
        if self.after is None:
            return [f"{self.path}: removed {_shown(self.before)}"]
        if self.before == self.after:
            return [f"{self.path}: {MASK} changes"]
        if isinstance(self.before, str) and isinstance(self.after, str) and "\n" in self.before + self.after:
            hunks = list(difflib.unified_diff(self.before.splitlines(), self.after.splitlines(), n=0, lineterm=""))
            if changed := [f"  {line}" for line in hunks[2:] if not line.startswith("@@")]:
                return [f"{self.path}:", *changed]
        return [f"{self.path}: {_shown(self.before)} -> {_shown(self.after)}"]


def _shown(value: Any) -> str:
    return MASK if value == MASK else json.dumps(value, ensure_ascii=False)


def field_path(path: str, key: str) -> str:
    if re.fullmatch(r"[\w-]+", key):
        return f"{path}.{key}" if path else key
    return f"{path}[{json.dumps(key, ensure_ascii=False)}]"


def differences(before: Any, after: Any, path: str = "") -> Iterator[FieldChange]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted({*before, *after}):
            yield from differences(before.get(key), after.get(key), field_path(path, key))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _item_differences(before, after, path)
    else:
        yield FieldChange.of(path, before, after)


def _by_name(items: list[Any]) -> dict[str, Any] | None:
    named = {item["name"]: item for item in items if isinstance(item, dict) and isinstance(item.get("name"), str)}
    return named if len(named) == len(items) else None


def _item_differences(before: list[Any], after: list[Any], path: str) -> Iterator[FieldChange]:
    old, new = _by_name(before), _by_name(after)
    if old is not None and new is not None:
        for name in {**old, **new}:
            yield from differences(old.get(name), new.get(name), f"{path}[{name}]")
        if old.keys() == new.keys() and list(old) != list(new):
            yield FieldChange.of(f"{path} (order)", list(old), list(new))
        return
    matcher = difflib.SequenceMatcher(None, list(map(_identity, before)), list(map(_identity, after)), False)
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        for index, pair in enumerate(zip_longest(before[old_start:old_end], after[start:end]), start):
            yield from differences(*pair, f"{path}[{index}]")


def _identity(item: Any) -> str:
    return json.dumps(item, sort_keys=True, default=lambda sealed: MASK if isinstance(sealed, SecretValue) else None)
