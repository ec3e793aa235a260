"""Secrets as Pulumi writes them in exported state and in events."""

import json
from dataclasses import dataclass, field
from typing import Any

_SIGNATURE = ("4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270")


@dataclass(frozen=True)
class Sealed:
    """A secret. Events leave its value out, and it is then None."""

    value: Any = field(default=None, repr=False)


def with_seals(value: Any) -> Any:
    if isinstance(value, dict):
        if _SIGNATURE in value.items():
            return Sealed(unsealed(with_seals(json.loads(value.get("plaintext", "null")))))
        return {key: with_seals(child) for key, child in value.items()}
    return [with_seals(child) for child in value] if isinstance(value, list) else value


def unsealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: unsealed(child) for key, child in value.items()}
    if isinstance(value, list):
        return [unsealed(child) for child in value]
    return value.value if isinstance(value, Sealed) else value
