"""This module writes Markdown tables, and puts generated text between a page's markers. The rest is prose."""

import re
from collections.abc import Iterable, Mapping, Sequence

_BLOCK = re.compile(r"(?s)(<!-- make docs: (\S+) -->\n).*?(<!-- end -->)")


def filled(page: str, blocks: Mapping[str, str]) -> str:
    if unmatched := blocks.keys() ^ {name for _, name, _ in _BLOCK.findall(page)}:
        raise ValueError(f"The page's markers and the generated blocks differ in: {', '.join(sorted(unmatched))}")
    return _BLOCK.sub(lambda found: f"{found[1]}\n{blocks[found[2]]}\n\n{found[3]}", page)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def code_list(names: Iterable[str]) -> str:
    """Write names as in "`a`, `b` and `c`"."""
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} and {last}" if first else last
