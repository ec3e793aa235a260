"""A fast reader for the YAML that programs write. PyYAML spends most of its time on nodes, which this skips."""

from functools import cache
from typing import Any

import yaml

_NO_KEY = object()
_COLLECTIONS: dict[type, type] = {yaml.MappingStartEvent: dict, yaml.SequenceStartEvent: list}
_ENDS = {yaml.MappingEndEvent, yaml.SequenceEndEvent}
_FRAMES = {yaml.StreamStartEvent, yaml.DocumentStartEvent, yaml.DocumentEndEvent}


class NotPlain(Exception):
    """It has an anchor, a tag, an odd or repeated key, or is past a limit. The full reader must judge it."""


def read_plain(loader: yaml.CSafeLoader, max_depth: int, max_values: int) -> Any:  # noqa: C901
    """The one document, built straight from the parser's events."""

    @cache
    def unquoted(text: str) -> Any:
        tag = loader.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return loader.construct_object(yaml.ScalarNode(tag, text))

    documents: list[Any] = []
    above: list[Any] = []
    holder: Any = documents
    key: Any = _NO_KEY
    for _ in range(max_values):
        event: Any = loader.get_event()
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = unquoted(event.value) if event.implicit[0] else event.value
        elif kind in _COLLECTIONS:
            value = _COLLECTIONS[kind]()
        elif kind in _ENDS:
            holder = above.pop()
            continue
        elif kind in _FRAMES:
            continue
        else:
            return _only(documents, kind)
        if event.anchor or event.tag or len(above) >= max_depth:
            break
        if type(holder) is list:
            holder.append(value)
        elif key is not _NO_KEY:
            holder[key], key = value, _NO_KEY
        elif type(value) is str and value not in holder:
            key = value
        else:
            break
        if kind is not yaml.ScalarEvent:
            above.append(holder)
            holder = value
    raise NotPlain


def _only(documents: list[Any], last_event: type) -> Any:
    if last_event is not yaml.StreamEndEvent or len(documents) > 1:
        raise NotPlain
    return documents[0] if documents else None
