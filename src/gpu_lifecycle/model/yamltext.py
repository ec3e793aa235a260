"""This module writes YAML that people can review, and that this project, Helm, kubectl and Pulumi all read alike."""

import re
import sys
from collections.abc import Sequence
from textwrap import indent
from typing import Any

import yaml

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.yamlfile import is_numeric_version, parse_mapping

ABSENT = object()  # As a value to set, it removes the key.
_TAG = "tag:yaml.org,2002:"
# Go's readers take these for booleans, numbers or dates, whereas PyYAML would leave them bare.
_TYPED_IN_GO = re.compile(r"(?i)[yn]|[-+]?(0[xob][-+]?[0-9a-f]+|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)|\d{4}-\d\d?-\d\d?.*")
_COMMA = re.compile(r"\A\s*, *")
_REST_OF_LINE = re.compile(r"((?<!\n).*\n)?( *\n)*")


def _is_visible(text: str) -> bool:
    return text.replace("\n", "").replace("\t", "").isprintable()


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        """PyYAML would quote a block that has a tab or a blank at the end of a line, as many files do."""
        event: Any = self.event
        if event.style == "|" and not (self.flow_level or self.simple_key_context):
            return "|"
        return super().choose_scalar_style()

    def write_double_quoted(self, text: str, split: bool = True) -> None:
        self.allow_unicode = _is_visible(text)
        super().write_double_quoted(text, split)
        self.allow_unicode = True

    def text_node(self, text: str) -> yaml.ScalarNode:
        # Readers disagree on a block that starts with white space.
        if not _is_visible(text) or ("\n" in text and text[0].isspace()):
            return self.represent_scalar(_TAG + "str", text, '"')
        style = "|" if "\n" in text else "'" if _TYPED_IN_GO.fullmatch(text.replace("_", "")) else None
        return self.represent_scalar(_TAG + "str", text, style)

    def mapping_node(self, mapping: dict[str, Any]) -> yaml.MappingNode:
        """A version that really is a number gets a tag, as the reader takes a bare one for a slip."""
        node = self.represent_dict(mapping)
        for key, value in node.value:
            if value.tag == _TAG + "float" and is_numeric_version(key.value, value.value, only_changed=False):
                value.style = "'"
        return node

    def process_tag(self) -> None:
        event: Any = self.event
        if event.tag == _TAG + "float" and event.style:
            event.implicit = (False, False)
        super().process_tag()


_Dumper.add_representer(str, _Dumper.text_node)
_Dumper.add_representer(dict, _Dumper.mapping_node)


def to_yaml(mapping: dict[str, Any], *, flow: bool = False) -> str:
    """Write one document with its keys in their order, no line folded, and each text of several lines as a block."""
    text = yaml.dump(
        mapping, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize, default_flow_style=flow
    )
    return text[: -len("...\n")] if text.endswith("\n...\n") else text


def with_value(text: str, path: Sequence[str], value: Any, origin: str) -> str:
    """Set one value in a file's text. All other lines stay as they are, with their comments and styles."""
    parent: Any = (document := parse_mapping(text, origin))
    for key in path[:-1]:
        if not isinstance(parent := parent.get(key) or {}, dict):
            raise ConfigError(f"{origin}: `{key}` is not a mapping, so nothing can be added to it. Write it as one.")
    if value is ABSENT and path[-1] not in parent:
        return text
    if value is ABSENT and len(parent) == 1:
        path, value = path[:-1], {}
    expected = _with(document, path, value)
    edited = _edited(text.removesuffix("\n") + "\n", path, value)
    try:
        if parse_mapping(edited, origin) == expected:
            return edited
    except ConfigError:
        pass
    raise ConfigError(
        f"{origin}: `{path[-1]}` cannot be set without changing other values. "
        "Write the keys above it without anchors or aliases, and end the file with a line break."
    )


def _with(mapping: Any, path: Sequence[str], value: Any) -> Any:
    below = mapping if isinstance(mapping, dict) else {}
    if not path:
        return value
    changed = {**below, path[0]: _with(below.get(path[0]), path[1:], value)}
    return {key: child for key, child in changed.items() if child is not ABSENT}


def _edited(text: str, path: Sequence[str], value: Any) -> str:
    node = yaml.compose(text, yaml.CSafeLoader)
    if not isinstance(node, yaml.MappingNode):
        return text + to_yaml(_with({}, path, value))
    while True:
        index = next((index for index, (key, _) in enumerate(node.value) if key.value == path[0]), None)
        child = None if index is None else node.value[index][1]
        if len(path) == 1 or not isinstance(child, yaml.MappingNode) or not child.value:
            return _with_pair(text, node, index, _with({}, path, value))
        node, path = child, path[1:]


def _with_pair(text: str, node: Any, index: int | None, pair: dict[str, Any]) -> str:
    """Put a pair in place of the mapping's pair of that index, or add it. An empty one removes that pair."""
    starts = [key.start_mark for key, _ in node.value]
    if node.flow_style:
        written = to_yaml(pair, flow=True).strip()[1:-1]
        if index is not None:
            rest_of_file = text[node.value[index][1].end_mark.index :]
            return text[: starts[index].index] + (written + rest_of_file if pair else _COMMA.sub("", rest_of_file))
        start = starts[0].index if starts else node.end_mark.index - 1
        return f"{text[:start]}{written}, {text[start:]}"
    limit = node.end_mark.index if index in (None, len(starts) - 1) else starts[(index or 0) + 1].index
    spans = ((token.start_mark.index, token.end_mark.index) for token in yaml.scan(text, yaml.CSafeLoader))
    # Blank lines are passed over too, as a new block at the end would take them in.
    rest = _REST_OF_LINE.match(text, max(end for start, end in spans if start < end <= limit))
    end = rest.end() if rest else len(text)
    start = end if index is None else starts[index].index - starts[index].column
    written = indent(to_yaml(pair), " " * starts[0].column, lambda line: line != "\n") if pair else ""
    return text[:start] + written + text[end:]
