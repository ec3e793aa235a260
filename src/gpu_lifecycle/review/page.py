"""This module lays out sections of lines as terminal text, or as Markdown that fits a pull request's comment.

Titles are the product's own words. Everything that came from a chart or a cluster is in `lines`, which Markdown
shows in a code fence: there, no tag, link or mention has any effect.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_lifecycle.model.text import count, printable

COMMENT_LIMIT = 64_000
_LONGEST_LINE = 400
_CUT_NOTE = "Shortened to fit a comment. `--output json` has everything."
_ROOM_FOR_NOTES = 200


@dataclass(frozen=True)
class Section:
    """A section is a titled block of lines. One with no lines is not shown."""

    title: str
    lines: Sequence[str]
    detail: bool = False  # Folded in Markdown, and the first to be shortened.
    diagram: bool = False  # Mermaid, for Markdown alone. It is shown whole or not at all.


def _split(lines: Sequence[str]) -> list[str]:
    parts = (part for line in lines for part in printable(line).splitlines() or [""])
    return [part if len(part) <= _LONGEST_LINE else part[: _LONGEST_LINE - 4] + " ..." for part in parts]


def as_text(heading: str, sections: Sequence[Section]) -> str:
    blocks = [
        "\n".join([section.title, *(f"  {line}".rstrip() for line in _split(section.lines))])
        for section in sections
        if section.lines and not section.diagram
    ]
    return printable("\n\n".join([heading, *blocks]))


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    """Quote untrusted text as inline Markdown code, for a heading."""
    line = " ".join(printable(text).split())[:_LONGEST_LINE]
    fence = _fence(line, 1)
    return f"{fence}{line}{fence}" if len(fence) == 1 else f"{fence} {line} {fence}"


def _size(text: str) -> int:
    """Measure text in bytes, which are never fewer than its characters, however a Git host counts those."""
    return len(text.encode(errors="replace"))


def _block(section: Section) -> str:
    body = "\n".join(section.lines)
    fence = _fence(body, 3)
    fenced = f"{fence}{'mermaid' if section.diagram else 'text'}\n{body}\n{fence}"
    title = re.sub(r"[^\w ,:().-]", "?", section.title)
    if section.detail:
        return f"<details><summary>{title}</summary>\n\n{fenced}\n\n</details>\n\n"
    return f"### {title}\n\n{fenced}\n\n"


def _within(section: Section, room: int) -> str:
    """Render as many of a section's first lines as fit in `room`, or nothing."""
    whole = _block(section)
    if _size(whole) <= room:
        return whole
    left = room - (_size(whole) - _size("\n".join(section.lines))) - len("... and 1000000000 more lines")
    kept = []
    for line in section.lines:
        left -= _size(line) + 1
        if left < 0:
            break
        kept.append(line)
    if section.diagram or not kept:
        return ""
    return _block(replace(section, lines=[*kept, f"... and {count(len(section.lines) - len(kept), 'more line')}"]))


def as_markdown(heading: str, sections: Sequence[Section], limit: int = COMMENT_LIMIT) -> str:
    """Render a page within `limit`. `heading` is Markdown. Details are cut first, and small sections stay whole."""
    shown = [replace(section, lines=_split(section.lines)) for section in sections if section.lines]
    sizes = [_size(_block(section)) for section in shown]
    room = limit - _size(heading) - _ROOM_FOR_NOTES
    blocks: dict[int, str] = {}
    for detail in (False, True):
        waiting = sorted((i for i, section in enumerate(shown) if section.detail == detail), key=sizes.__getitem__)
        for done, index in enumerate(waiting):
            blocks[index] = _within(shown[index], room // (len(waiting) - done))
            room -= _size(blocks[index])
    is_cut = any(blocks[index] != _block(section) for index, section in enumerate(shown))
    body = "".join(blocks[index] for index in sorted(blocks))
    return f"## {heading}\n\n{body}{_CUT_NOTE if is_cut else ''}".rstrip()
