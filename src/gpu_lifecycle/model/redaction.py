"""This module takes secrets out of text and objects that other people will read."""

import re
from collections.abc import Collection
from typing import Any

REMOVED = "[removed]"
# `inject-ca-from-secret` and `existingSecret` name a Secret, and hold none.
SECRET_WORD = r"(?<!from)(?<!from[_-])(?<!existing)(?<!existing[_-])secret"
_KEY_WORD = r"(?:api|access|private|license)[_.-]?key"
_WORD = rf"(?:pass(?:wd|word|phrase)|{SECRET_WORD}|token|credentials?|{_KEY_WORD}|authorization)"
_SECRET_NAME = re.compile(rf"(?i){_WORD}(?:[_.-]?(?:id|key|data|value))?$")
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|nvapi-|glpat-|sk-)[\w-]{20,}"
    r"|(?<=://)[^\s/:@]{0,200}:[^\s/]{1,500}(?=@)"
    r"|(?:(?<=[Bb]earer )|(?<=Basic ))[\w.~+/=-]{8,}",
    re.DOTALL,
)
# `password=x`, `"token": "x"` and `--token x`, but not the prose "no token found".
_ASSIGNMENT = re.compile(
    rf"""(?i)({_WORD}(?:[_.-]?(?:id|key))?\\?["']?[ \t]*[=:][ \t]*|--[\w-]{{0,40}}{_WORD}[ \t]+(?!-))"""
    r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[|>][+-]?(?:\n[ \t]+[^\n]*)+|(?:token |bearer )?[^\s,;&]+)"""
)
# These tie objects together, so a bundle could not be diagnosed without them.
_STRUCTURAL = frozenset({"apiVersion", "kind", "namespace", "uid", "labels", "matchLabels", "selector", "finalizers"})
_PLAIN_VARIABLE = re.compile(r"(?i).*(image|version|namespace|level|mode|strategy|class|_dir|_root)$")
_PLAIN_VALUE = re.compile(r"(?i)true|false|\d{0,3}")
_LONGEST_ANNOTATION = 2000
_CLOUD_INIT = ("userData", "networkData")


def scrub(text: str, known: Collection[str] = ()) -> str:
    """Remove the `known` values from a text, and whatever looks like a credential."""
    for value in known:
        text = text.replace(value, REMOVED)
    return _ASSIGNMENT.sub(rf"\1{REMOVED}", _SHAPES.sub(REMOVED, text))


def without_credentials(text: str, mask: str) -> str:
    """Mask the credentials that their shape gives away: keys, tokens and logins."""
    return _SHAPES.sub(lambda match: match.group() if mask in match.group() else mask, text)


def redact(value: Any, known: Collection[str] = (), *, keep_commands: bool = True) -> Any:
    """Return a copy without secrets. An environment variable can hold anything, so only harmless ones stay."""

    def walk(key: str, node: Any) -> Any:
        if key in _STRUCTURAL or (key == "name" and isinstance(node, str)):
            return node
        if isinstance(node, dict):
            is_variable = key in ("env", "envs", "httpHeaders") or _SECRET_NAME.search(str(node.get("name", "")))
            if is_variable and isinstance(node.get("value"), str) and not _is_harmless(node):
                node = {**node, "value": REMOVED}
            if key in ("annotations", "binaryData"):
                node = {name: REMOVED if key == "binaryData" or _is_copy(text) else text for name, text in node.items()}
            return {name: walk(name, child) for name, child in node.items()}
        if isinstance(node, list):
            node = [REMOVED] if key in ("command", "args") and not keep_commands else _without_secret_flags(node)
            return [walk(key, child) for child in node]
        if isinstance(node, str):
            return REMOVED if node and (_SECRET_NAME.search(key) or key.startswith(_CLOUD_INIT)) else scrub(node, known)
        return node

    return walk("", value)


def _is_harmless(variable: dict[str, Any]) -> bool:
    return bool(_PLAIN_VARIABLE.match(str(variable.get("name", ""))) or _PLAIN_VALUE.fullmatch(variable["value"]))


def _is_copy(annotation: Any) -> bool:
    """Recognise an annotation in which a deployment tool keeps the whole object, as JSON or packed."""
    return len(str(annotation)) > _LONGEST_ANNOTATION or str(annotation).startswith(("{", "H4sI"))


def _without_secret_flags(words: list[Any]) -> list[Any]:
    def is_secret_flag(word: Any) -> bool:
        return str(word).startswith("-") and "=" not in str(word) and bool(_SECRET_NAME.search(str(word)))

    return [REMOVED if index and is_secret_flag(words[index - 1]) else word for index, word in enumerate(words)]
