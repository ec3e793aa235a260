"""Naming the fields in which a planned object differs from the live one, with both values and no secret."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpu_lifecycle.install.transitions import Pair
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import FieldPath, Step, path_text, value_at, would_change
from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.model.redaction import redact
from gpu_lifecycle.model.settings import MASKED
from gpu_lifecycle.plan.secrets import Secrets

_LONGEST_VALUE = 120


@dataclass(frozen=True)
class ChangedField:
    """One field of one object, with its live and its planned value as JSON."""

    ref: Ref
    path: str
    live: str
    planned: str
    target: str  # `planned` also hides what only looks like a secret, so it cannot tell two changes apart.

    @property
    def identity(self) -> list[str]:
        return [self.ref.key, self.path, self.live, self.target]

    def __str__(self) -> str:
        values = ["absent" if text == "null" else text for text in (self.live, self.planned)]
        is_short = max(map(len, values)) <= _LONGEST_VALUE and self.live != self.planned
        return f"{self.path}: {' -> '.join(values)}" if is_short else self.path


def changed_paths(planned: Obj, live: Obj, *path: Step) -> Iterator[FieldPath]:
    """Yield the deepest fields at or below `path` that applying `planned` would change."""
    if would_change(planned, live, *path):
        steps = _steps(value_at(planned, path), value_at(live, path))
        yield from [field for step in steps for field in changed_paths(planned, live, *path, step)] or [path]


def _steps(wanted: object, found: object) -> list[Step]:
    if isinstance(wanted, dict) and isinstance(found, dict):
        return sorted({*wanted, *found})
    if isinstance(wanted, list) and isinstance(found, list):
        names, live_names = ([isinstance(i, dict) and i.get("name") for i in items] for items in (wanted, found))
        if names == live_names and all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
            return [(("name", name),) for name in names]
    return []


def described(pair: Pair, paths: Iterable[FieldPath], secrets: Secrets) -> list[ChangedField]:
    # The live object can hold a credential that the stack has never seen.
    live, planned = (redact({**obj, "status": {}}) for obj in (pair.live, pair.planned))

    def field(path: FieldPath) -> ChangedField:
        wanted = json.dumps(value_at(pair.planned, path), ensure_ascii=False)
        old, new = (secrets.redact(json.dumps(value_at(obj, path), ensure_ascii=False)) for obj in (live, planned))
        # What a secret replaces is likely one too.
        is_secret = Kind.of(pair.planned) == kinds.SECRET or secrets.redact(wanted) != wanted
        target = "" if Kind.of(pair.planned) == kinds.SECRET else secrets.redact(wanted)
        old, new = (MASKED, MASKED) if is_secret else (old, new)
        return ChangedField(Ref.of(pair.planned), path_text(path), old, new, target)

    return list(map(field, paths))
