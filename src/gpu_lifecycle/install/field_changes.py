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
from gpu_lifecycle.plan.secrets import Secrets, placed_values

_LONGEST_VALUE = 120


@dataclass(frozen=True)
class ChangedField:
    """One field of one object, with its live and its planned value as JSON."""

    ref: Ref
    path: str
    live: str
    planned: str
    revision: tuple[str, ...]  # Where a value is hidden, this tells one change of it from the next.

    @property
    def identity(self) -> list[str]:
        return [self.ref.key, self.path, self.live, self.planned, *self.revision]

    def __str__(self) -> str:
        values = ["absent" if text == "null" else text for text in (self.live, self.planned)]
        is_short = max(map(len, values)) <= _LONGEST_VALUE and self.live != self.planned
        return f"{self.path}: {' -> '.join(values)}" if is_short else self.path


def changed_paths(planned: Obj, live: Obj, *path: Step) -> Iterator[FieldPath]:
    """Yield the deepest fields at or below `path` that applying `planned` would change."""
    if would_change(planned, live, *path):
        steps = _steps(value_at(planned, path), value_at(live, path))
        yield from [field for step in steps for field in changed_paths(planned, live, *path, step)] or [path]


def differing_paths(first: Obj, second: Obj, *path: Step) -> Iterator[FieldPath]:
    """Yield the deepest fields in which two manifests differ at all."""
    values = value_at(first, path), value_at(second, path)
    if values[0] != values[1]:
        steps = _steps(*values)
        yield from (
            (field for step in steps for field in differing_paths(first, second, *path, step)) if steps else [path]
        )


def _steps(wanted: object, found: object) -> list[Step]:
    if isinstance(wanted, dict) and isinstance(found, dict):
        return sorted({*wanted, *found})
    if isinstance(wanted, list) and isinstance(found, list):
        names, live_names = ([isinstance(i, dict) and i.get("name") for i in items] for items in (wanted, found))
        if names == live_names and all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
            return [(("name", name),) for name in names]
    return []


def described(pair: Pair, paths: Iterable[FieldPath], secrets: Secrets) -> list[ChangedField]:
    # The live object can hold a former secret, or a credential that the stack has never seen.
    former = list(filter(None, placed_values(pair.live)))
    live, planned = (redact({**obj, "status": {}}, former) for obj in (pair.live, pair.planned))
    metadata, is_secret = pair.live["metadata"], Kind.of(pair.planned) == kinds.SECRET
    revision = f"{metadata.get('uid')} {metadata.get('generation') or metadata.get('resourceVersion')}"

    def field(path: FieldPath) -> ChangedField:
        found, wanted, old, new = (
            json.dumps(value_at(obj, path), ensure_ascii=False) for obj in (pair.live, pair.planned, live, planned)
        )
        public = "" if is_secret else secrets.redact(wanted)
        # What a secret replaces is likely one too.
        old, new = (secrets.redact(old), new) if public == wanted else (MASKED, MASKED)
        hidden = () if (old, new) == (found, wanted) else (revision, public)
        return ChangedField(Ref.of(pair.planned), path_text(path), old, new, hidden)

    return list(map(field, paths))
