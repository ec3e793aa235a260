"""This module reads secrets in the form that Pulumi gives them in exported state and in events."""

import json
from dataclasses import dataclass, field
from typing import Any

_SIGNATURE = ("4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270")


@dataclass(frozen=True)
class SecretValue:
    """This wraps a value that Pulumi marks as secret. Events leave the value out, and it is then None."""

    value: Any = field(default=None, repr=False)


def with_secret_values(value: Any) -> Any:
    if isinstance(value, dict):
        if _SIGNATURE in value.items():
            return SecretValue(revealed(with_secret_values(json.loads(value.get("plaintext", "null")))))
        return {key: with_secret_values(child) for key, child in value.items()}
    return [with_secret_values(child) for child in value] if isinstance(value, list) else value


def revealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: revealed(child) for key, child in value.items()}
    if isinstance(value, list):
        return [revealed(child) for child in value]
    return value.value if isinstance(value, SecretValue) else value
