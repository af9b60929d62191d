"""Reads plain text and Markdown."""

import math
import re

from charset_normalizer import from_bytes
from markdown_it import MarkdownIt

from mapae.knowledge.readers.base import DocumentText, Line, UnreadableFile

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n([^\s:#][^\n:]*:.*?\n)---[ \t]*\n", re.DOTALL)
_TITLE = re.compile(r"^(?:title|제목)[ \t]*:[ \t'\"]*([^\n'\"]*)", re.MULTILINE | re.IGNORECASE)
_MARKUP = re.compile(r"\\([!-/:-@\[-`{-~])|(?<!\*)\*\*(?!\*)|^[ \t]*>|<!--[^<>]*-->|<br ?/?>")
_RULE = re.compile(r"[\s|:]*[-=*_]{3}[-=*_\s|:]*|\s*\|[ :]*-[-\s|:]*|\s*(```|~~~).*")
_TIGHT_HEADING = re.compile(r"^(#{1,6})(?:[\xa0\u3000]|(?=제\s?\d|부\s?칙))", re.MULTILINE)


def decode(data: bytes) -> str:
    """Decode UTF-8, CP949 or UTF-16 with a BOM, and refuse anything else."""
    decoded = from_bytes(
        data,
        cp_isolation=["utf_8", "cp949", "utf_16"],
        # Choose by validity alone. The library's statistics would read a UTF-8 "©" as CP949.
        preemptive_behaviour=False,
        threshold=math.inf,
        steps=1,
        chunk_size=1,
    ).best()
    if decoded is None:
        raise UnreadableFile("it is not text in UTF-8, CP949 or UTF-16 with a BOM")
    text = str(decoded)
    if "\0" in text.strip("\0"):
        raise UnreadableFile("it contains NUL characters, like binary data or UTF-16 without a BOM")
    return text


def read_text(data: bytes) -> DocumentText:
    return DocumentText([Line(line) for line in decode(data).splitlines()])


def read_markdown(data: bytes) -> DocumentText:
    source, title = re.sub(r"\r\n?", "\n", decode(data)), ""
    if front := _FRONT_MATTER.match(source):
        source, title = source[front.end() :], "".join(_TITLE.findall(front[1])[:1])
    source = _TIGHT_HEADING.sub(r"\1 ", source)
    lines = [
        Line("" if _RULE.fullmatch(line) else _strip_markup(line)) for line in source.split("\n")
    ]
    tokens = MarkdownIt().disable(["inline", "html_block"]).parse(source)
    for number, token in enumerate(tokens):
        if not token.map:
            continue
        start, end = token.map
        # Markdown treats a paragraph above a horizontal rule as a heading, but authors do not.
        if token.type == "heading_open" and end - start <= 2:
            heading = _strip_markup(tokens[number + 1].content)
            if token.markup.startswith("#") or not heading.endswith("."):
                lines[start] = Line(heading, int(token.tag[1]))
    return DocumentText(lines, title)


def _strip_markup(line: str) -> str:
    return _MARKUP.sub(lambda match: match[1] or " " * match[0].startswith("<br"), line)
