"""This is the one YAML reader. It takes files as people save them, and refuses what is ambiguous or too large."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from gpu_lifecycle.model.errors import ConfigError

MAX_FILE_BYTES = 64 * 2**20
MAX_DOCUMENTS = 50_000
MAX_VALUES = 1_000_000
MAX_DEPTH = 200
_CHARACTERS_PER_VALUE = 128

_SEPARATOR = re.compile(r"^---(?=\s|$)", re.MULTILINE)
_HELM_CHATTER = re.compile(r"\A(?:(?:Pulled|Digest): \S+\n)++")
_INVISIBLE_CAUSES = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "There is a no-break space here. Type a plain one.",
    "```": "Remove the Markdown fence.",
}
_VERSION_KEY = re.compile(r"(?i:^version|^tag)$|(Version|Tag)$")
_VERSION_LIKE_KEY = re.compile(r"(?i:(^|[_.-])(version|tag))$|(Version|Tag)$")
_NUMBER = re.compile(r"0[0-7]+|[0-9]+\.[0-9]+")
_TAG = "tag:yaml.org,2002:"
_BYTE_ORDER_MARKS = ((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_SCALARS = yaml.SafeLoader("")
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}
_UNTYPED = {"!", *(_TAG + name for name in ("str", "map", "seq", "value", "merge", "timestamp", "binary"))}


@lru_cache(maxsize=4096)
def _scalar(text: str, tag: str = "") -> Any:
    """Read a scalar as Kubernetes does: a bare `=`, a date and `12:30` are all text."""
    if ":" in text:
        return text
    tag = tag or _SCALARS.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return _SCALARS.yaml_constructors[tag](_SCALARS, yaml.ScalarNode(tag, text)) if tag in _TYPED else text


class _Reader:
    """This builds one file's values from the parser's events, and stops at the first that is past a limit.

    PyYAML's own composer has no limits, and its nodes take most of the time on a large CRD.
    """

    def __init__(self, strict_keys: bool) -> None:
        self._strict_keys = strict_keys
        self._values = self._deepest = 0

    def document(self, text: str) -> Any:
        self._next: Any = yaml.CSafeLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # Each value, and the values and levels that it adds.
        found = [self._value(event, 0) for event in iter(self._next, None) if isinstance(event, yaml.NodeEvent)]
        if len(found) > 1:
            raise ValueError("a second document starts within a line")
        return found[0] if found else None

    def _value(self, event: Any, depth: int) -> Any:
        if event.anchor:
            return self._anchored(event, depth)
        if event.tag and event.tag not in _TYPED | _UNTYPED:
            raise _problem(f"the tag '{event.tag}' is not supported", event, "Remove it, or quote the value.")
        if type(event) is yaml.ScalarEvent:
            text = event.value
            self._values += 1 + len(text) // _CHARACTERS_PER_VALUE  # Or aliases could copy a long text without end.
            if self._values > MAX_VALUES:
                raise _too_many(event)
            return _scalar(text) if event.implicit[0] else _scalar(text, event.tag) if event.tag else text
        self._count(event, 1, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise _too_many(event)
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                raise _problem(f"nested deeper than the limit of {MAX_DEPTH} levels", event, "Flatten it.")

    def _anchored(self, event: Any, depth: int) -> Any:
        name, event.anchor = event.anchor, None
        if type(event) is yaml.AliasEvent:
            if name not in self._anchors:
                raise _problem("found undefined alias", event)
            value, values, levels = self._anchors[name]
            self._count(event, values, depth + levels)
            return value
        self._anchors[name] = (None, 1, MAX_DEPTH)  # What holds itself has no end.
        before, outside, self._deepest = self._values, self._deepest, depth
        value = self._value(event, depth)
        self._anchors[name] = (value, self._values - before, self._deepest - depth)
        self._deepest = max(self._deepest, outside)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        seen = set()
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, value = self._value(event, depth), self._value(self._next(), depth)
            if type(key) is not str:
                if isinstance(key, dict | list):
                    raise _problem("found unhashable key", event)
                key = str(key).lower()
            if key == "<<" and not getattr(event, "style", ""):
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _problem("`<<` takes a mapping or a list of mappings", event)
                    merged |= source
                continue
            if self._strict_keys:
                if (spelling := getattr(event, "value", key)) in seen:
                    raise _problem(f"the key '{spelling}' appears twice", event)
                seen.add(spelling)
            own[key] = value
        return merged | own if merged else own


@dataclass(frozen=True)
class Document:
    """A document is one part of a YAML file, with its text and the line where it starts."""

    value: Any
    line: int
    text: str


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB. Split it.")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from error


def documents(text: str, origin: str, *, strict_keys: bool = True) -> Iterator[Document]:
    """Yield every document, empty ones too, since their comments can matter."""
    line, reader = 1, _Reader(strict_keys)
    chunks = _SEPARATOR.split(_without_chatter(text), MAX_DOCUMENTS + 1)
    if len(chunks) > MAX_DOCUMENTS + 1:
        raise ConfigError(f"{origin} has more than the limit of {MAX_DOCUMENTS:,} documents. Split it.")
    for chunk in chunks:
        is_directive = chunk.startswith("%YAML")
        yield Document(None if is_directive else _parse(chunk, origin, line, reader), line, chunk)
        line += chunk.count("\n")


def read_mapping(path: Path) -> dict[str, Any]:
    return parse_mapping(read_text(path), str(path))


def parse_mapping(text: str, origin: str) -> dict[str, Any]:
    found = [document for document in documents(text, origin) if document.value is not None]
    if len(found) > 1:
        raise ConfigError(f"{origin}, line {found[1].line}: a second YAML document. Merge the two.")
    if found and not isinstance(found[0].value, dict):
        raise ConfigError(f"{origin} must contain a YAML mapping (`key: value`).")
    return found[0].value if found else {}


def refuse_numeric_versions(text: str, origin: str, *, only_changed: bool = False) -> None:
    """Refuse `version: 550.90`, which YAML reads as 550.9. `only_changed` allows numbers that read back alike."""
    key = ""
    for token in yaml.scan(_without_chatter(text), yaml.CSafeLoader):
        if isinstance(token, yaml.ScalarToken):
            if token.plain and key and is_numeric_version(key, token.value, only_changed):
                raise ConfigError(
                    f"{origin}, line {token.start_mark.line + 1}: YAML reads `{key}: {token.value}` "
                    f'as a number, which can change it. Write "{token.value}" in quotes.'
                )
            key = token.value
        elif not isinstance(token, yaml.ValueToken | yaml.AnchorToken):
            key = ""


def _without_chatter(text: str) -> str:
    return _HELM_CHATTER.sub(lambda match: "\n" * match.group().count("\n"), text)


def is_numeric_version(key: str, text: str, only_changed: bool) -> bool:
    if not _NUMBER.fullmatch(text) or not _VERSION_LIKE_KEY.search(key):
        return False
    return "." not in text or text != str(float(text)) or (not only_changed and bool(_VERSION_KEY.search(key)))


def _parse(chunk: str, origin: str, first_line: int, reader: _Reader) -> Any:
    try:
        return reader.document(chunk)
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        nearby = "\n".join(chunk.split("\n", index + 1)[max(index - 1, 0) : index + 1])
        advice = next((text for sign, text in _INVISIBLE_CAUSES.items() if sign in nearby), "Correct the YAML.")
        raise ConfigError(f"{origin}, line {first_line + index}: {error.problem}. {error.note or advice}") from error
    except (yaml.YAMLError, ValueError, LookupError) as error:
        reason = str(error).splitlines()[0]
        raise ConfigError(f"{origin}, from line {first_line}: {reason}. Correct the YAML.") from error


def _too_many(event: Any) -> yaml.MarkedYAMLError:
    return _problem(f"the file expands to more than the limit of {MAX_VALUES:,} values", event, "Split it.")


def _problem(text: str, place: Any, advice: str | None = None) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=place.start_mark, note=advice)
