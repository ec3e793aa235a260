"""The links of the manual, as GitHub resolves them."""

import re
from functools import cache
from itertools import pairwise
from urllib.parse import urlsplit

from markdown_it import MarkdownIt

from tests.support.sources import CHECKOUT

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").rglob("*.md"))]


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inlines(page):
    return [token for block in blocks(page) for token in block.children or ()]


def anchors(page):
    headings = (text for start, text in pairwise(blocks(page)) if start.type == "heading_open")
    titles = ("".join(token.content for token in heading.children) for heading in headings)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def local_links(page):
    addresses = (urlsplit(token.attrs.get("href") or token.attrs.get("src", "")) for token in inlines(page))
    return [
        ((page.parent / address.path).resolve() if address.path else page, address.fragment)
        for address in addresses
        if not address.scheme and (address.path or address.fragment)
    ]


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in local_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_no_link_is_left_as_text_for_lack_of_its_definition():
    texts = ((page.name, token.content) for page in PAGES for token in inlines(page) if token.type == "text")
    assert [(name, text) for name, text in texts if re.search(r"\][\[(]", text)] == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [CHECKOUT / "README.md"]
    for page in reached:
        reached += {target for target, _ in local_links(page) if target in PAGES} - set(reached)
    assert set(PAGES) - set(reached) == set()
