"""Reads HTML, omitting scripts, navigation and hidden elements."""

import re
from collections.abc import Iterator
from itertools import groupby

from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString, PreformattedString

from mapae.knowledge.readers.base import Cell, DocumentText, Line, check_nodes, render_table
from mapae.knowledge.readers.plain_text import decode

MAX_NODES = 500_000
"""Lower than for XML, since Beautiful Soup needs several times the memory for each."""

_SKIPPED = {"head", "script", "style", "template", "nav", "svg", "noscript"}
_BLOCK = re.compile(
    r"p|div|br|hr|li|[oud]l|d[dt]|pre|blockquote|section|article|aside|header|footer|main"
    r"|fig\w+|details|summary|address|form|center|caption|tr"
)
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_BREAK = Line("")


def read(data: bytes) -> DocumentText:
    check_nodes([markup := decode(data).encode()], MAX_NODES)
    page = BeautifulSoup(markup, "lxml", from_encoding="utf-8")
    return DocumentText(_lines(page), page.title.get_text() if page.title else "")


def _lines(tag: Tag) -> list[Line]:
    lines: list[Line] = []
    for is_text, group in groupby(_walk(tag), lambda part: isinstance(part, str)):
        parts = list(group)
        whole = [Line("".join(map(str, parts)))] if is_text else parts
        lines += [line for line in whole if isinstance(line, Line) and line.text.strip()]
    return lines


def _walk(tag: Tag) -> Iterator[str | Line]:
    """Yield inline text as strings, and blocks and line breaks as `Line` objects."""
    number = _int_attribute(tag, "start")
    for child in tag.children:
        if isinstance(child, NavigableString) and not isinstance(child, PreformattedString):
            yield str(child)
        elif not isinstance(child, Tag) or child.name in _SKIPPED or _is_hidden(child):
            continue
        elif re.fullmatch(r"h[1-6]", child.name):
            yield Line(" ".join(line.text for line in _lines(child)), int(child.name[1]))
        elif child.name == "table":
            yield from _table(child)
        elif child.name == "pre":
            yield from map(Line, child.get_text().splitlines())
        elif _BLOCK.fullmatch(child.name):
            yield _BREAK
            if child.name == "li" and tag.name == "ol":
                yield f"{number}. "
                number += 1
            yield from _walk(child)
            yield _BREAK
        else:
            yield from _walk(child)


def _table(tag: Tag) -> Iterator[Line]:
    yield from _lines(caption) if (caption := tag.find("caption", recursive=False)) else [_BREAK]
    yield from render_table(
        [
            Cell(_lines(cell), _int_attribute(cell, "rowspan"), _int_attribute(cell, "colspan"))
            for cell in row.find_all(["td", "th"], recursive=False)
        ]
        for row in _own_rows(tag)
        if not _is_hidden(row)
    )


def _own_rows(tag: Tag) -> Iterator[Tag]:
    """Yield a table's rows, without those of the tables inside it."""
    for child in tag.children:
        if isinstance(child, Tag) and child.name != "table":
            yield from [child] if child.name == "tr" else []
            yield from _own_rows(child)


def _is_hidden(tag: Tag) -> bool:
    return tag.has_attr("hidden") or bool(_HIDDEN.search(str(tag.get("style", ""))))


def _int_attribute(tag: Tag, attribute: str) -> int:
    value = str(tag.get(attribute, "")).strip()
    return int(value) if value.isdecimal() else 1
