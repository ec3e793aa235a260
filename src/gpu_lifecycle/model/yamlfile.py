"""The one YAML reader. It takes files as people save them, and refuses what is ambiguous or too large."""

import codecs
import gc
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.plainyaml import NotPlain, read_plain

MAX_FILE_BYTES = 64 * 2**20
MAX_EXPANDED_NODES = 2_000_000
MAX_DEPTH = 200

_SEPARATOR = re.compile(r"^---(?=\s|$)", re.MULTILINE)
_HELM_CHATTER = re.compile(r"\A(?:(?:Pulled|Digest): \S+\n)+")
_INVISIBLE_CAUSES = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "There is a no-break space here. Type a plain one.",
    "```": "Remove the Markdown fence.",
}
_VERSION_KEY = re.compile(r"(?i:^version|^tag)$|(Version|Tag)$")
_VERSION_LIKE_KEY = re.compile(r"(?i:(^|[_.-])(version|tag))$|(Version|Tag)$")
_TAG = "tag:yaml.org,2002:"
_BYTE_ORDER_MARKS = ((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


class _Loader(yaml.CSafeLoader):
    """Reads scalars as Kubernetes does: a bare `=`, a date and `12:30` are all text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return {key if isinstance(key, str) else str(key).lower(): value for key, value in mapping.items()}

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(node.value)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value:
            return node.value
        is_integer = node.tag == _TAG + "int"
        return self.construct_yaml_int(node) if is_integer else self.construct_yaml_float(node)


for _name in ("value", "timestamp", "binary"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_text)
for _name in ("int", "float"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_number)


@dataclass(frozen=True)
class Document:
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
    """Every document, empty ones too, since their comments can matter."""
    line = 1
    for chunk in _SEPARATOR.split(_without_chatter(text)):
        is_directive = chunk.startswith("%YAML")
        yield Document(None if is_directive else _parse(chunk, origin, line, strict_keys), line, chunk)
        line += chunk.count("\n")


def read_mapping(path: Path) -> dict[str, Any]:
    return parse_mapping(read_text(path), str(path))


def parse_mapping(text: str, origin: str) -> dict[str, Any]:
    found = [document for document in documents(text, origin) if document.value is not None]
    if len(found) > 1:
        raise ConfigError(f"{origin}, line {found[1].line}: a second YAML document. Merge the two.")
    if found and not isinstance(found[0].value, dict):
        raise ConfigError(f"{origin} must hold a YAML mapping (`key: value`).")
    return found[0].value if found else {}


def refuse_numeric_versions(text: str, origin: str, *, only_changed: bool = False) -> None:
    """`version: 550.90` would silently become 550.9. `only_changed` is for fields that may be meant as numbers."""
    key = ""
    for token in yaml.scan(_without_chatter(text), _Loader):
        if isinstance(token, yaml.ScalarToken):
            is_decimal = not only_changed and _VERSION_KEY.search(key) and re.fullmatch(r"\d+\.\d+", token.value)
            if token.plain and (is_decimal or (_VERSION_LIKE_KEY.search(key) and _changes_as_number(token.value))):
                raise ConfigError(
                    f"{origin}, line {token.start_mark.line + 1}: YAML reads `{key}: {token.value}` "
                    f'as a number, which can change it. Write "{token.value}" in quotes.'
                )
            key = token.value
        elif not isinstance(token, yaml.ValueToken | yaml.AnchorToken):
            key = ""


def _without_chatter(text: str) -> str:
    return _HELM_CHATTER.sub(lambda match: "\n" * match.group().count("\n"), text)


def _changes_as_number(text: str) -> bool:
    return bool(re.fullmatch(r"0[0-7]+|\d+\.\d+", text)) and text != str(yaml.load(text, _Loader))


def _parse(chunk: str, origin: str, first_line: int, strict_keys: bool) -> Any:
    try:
        return read_plain(_Loader(chunk), MAX_DEPTH, MAX_EXPANDED_NODES)
    except (NotPlain, yaml.YAMLError, ValueError):
        return _parse_fully(chunk, origin, first_line, strict_keys)


def _parse_fully(chunk: str, origin: str, first_line: int, strict_keys: bool) -> Any:
    loader = _Loader(chunk)
    collecting = gc.isenabled()
    gc.disable()  # Large CRDs parse in half the time.
    try:
        _refuse_deep_nesting(chunk)
        node = loader.get_single_node()
        if node is None:
            return None
        _expanded_size(node, {}, strict_keys, 0)
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        nearby = "\n".join(chunk.split("\n")[max(index - 1, 0) : index + 1])
        advice = next((text for sign, text in _INVISIBLE_CAUSES.items() if sign in nearby), "Correct the YAML.")
        raise ConfigError(f"{origin}, line {first_line + index}: {error.problem}. {advice}") from error
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise ConfigError(f"{origin}, from line {first_line}: {reason}. Correct the YAML.") from error
    finally:
        loader.dispose()
        if collecting:
            gc.enable()


def _refuse_deep_nesting(chunk: str) -> None:
    """The C composer recurses without a limit. Only text with many openers on few lines can exhaust it."""
    if chunk.count("[") + chunk.count("{") < 5000 and "- " * MAX_DEPTH not in chunk:
        return
    depth = 0
    for event in yaml.parse(chunk, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _problem(f"nested deeper than the limit of {MAX_DEPTH} levels", event)


def _expanded_size(node: yaml.Node, sizes: dict[int, int], strict_keys: bool, depth: int) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) in sizes:
        return sizes[id(node)]
    if depth > MAX_DEPTH:
        raise _problem(f"nested deeper than the limit of {MAX_DEPTH} levels", node)
    children = node.value
    if isinstance(node, yaml.MappingNode):
        if strict_keys:
            _refuse_duplicate_keys(node)
        children = [value for _, value in node.value]
    size = 1 + sum(_expanded_size(child, sizes, strict_keys, depth + 1) for child in children)
    if size > MAX_EXPANDED_NODES:
        raise _problem(f"expands to more than the limit of {MAX_EXPANDED_NODES:,} values", node)
    sizes[id(node)] = size
    return size


def _refuse_duplicate_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                raise _problem(f"the key '{key.value}' appears twice", key)
            seen.add(key.value)


def _problem(text: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=place.start_mark)
