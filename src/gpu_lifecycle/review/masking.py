"""This module hides secrets from reviewers: those that Pulumi marks, and values that only look like one."""

import re
from typing import Any

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj
from gpu_lifecycle.model.redaction import SECRET_WORD, without_credentials
from gpu_lifecycle.model.secret_values import SecretValue, revealed
from gpu_lifecycle.model.values import leaves

MASK = "[secret]"
_KEY_WORD = r"(?:api|access|secret|private|license)[-_]?key"
_TELLING = rf"(?:password|passwd|passphrase|token|{SECRET_WORD}|credentials?|{_KEY_WORD})"
_TELLING_NAME = re.compile(_TELLING + "$", re.IGNORECASE)
_ASSIGNED = re.compile(rf"""({_TELLING}["']?[ \t]*[=:][ \t]*)\S.*""", re.IGNORECASE)
_LOGIN = re.compile(r"(://[^\s/:@]*:)[^\s/@]+(?=@)|([?&]password=)[^\s&]+")
# It repeats the whole object, a Secret's data included.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def with_secrets_sealed(obj: Obj) -> Obj:
    """Wrap each likely secret in a `SecretValue`. Those still compare, so a diff can tell that one changed."""
    sealed: Obj = _sealed(obj)
    if Kind.of(obj) == kinds.SECRET:
        for section in ("data", "stringData"):
            if isinstance(values := revealed(obj.get(section)), dict):
                sealed[section] = {key: SecretValue(value) for key, value in values.items()}
    return sealed


def masked_values(values: Obj) -> Obj:
    """Mask the likely secrets in a chart's values, as in an object."""
    shown: Obj = masked(_sealed(values))
    return shown


def _sealed(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        # An environment variable is named by its neighbour.
        return {key: _sealed(child, str(value.get("name")) if key == "value" else key) for key, child in value.items()}
    if isinstance(value, list):
        # So is an argument, by the flag before it.
        flags = ["", *(child if isinstance(child, str) and child.startswith("-") else "" for child in value)]
        return [_sealed(child, flag) for child, flag in zip(value, flags, strict=False)]
    is_telling = name == LAST_APPLIED or _TELLING_NAME.search(name)
    return SecretValue(value) if value and isinstance(value, str) and is_telling else value


def has_secret(value: Any) -> bool:
    return any(isinstance(leaf, SecretValue) for _, leaf in leaves(value))


def without_logins(text: str) -> str:
    """Mask the passwords in the text's URLs."""
    return _LOGIN.sub(lambda match: (match[1] or match[2]) + MASK, text)


def masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: masked(child) for key, child in value.items()}
    if isinstance(value, list):
        return [masked(child) for child in value]
    if isinstance(value, str):
        return _ASSIGNED.sub(lambda match: match[1] + MASK, without_credentials(without_logins(value), MASK))
    return MASK if isinstance(value, SecretValue) else value
