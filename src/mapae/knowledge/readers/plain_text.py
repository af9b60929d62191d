"""Reads plain text and Markdown."""

import re

from bs4 import UnicodeDammit
from markdown_it import MarkdownIt

from mapae.knowledge.readers.base import DocumentText, Line, UnreadableFile

_ENCODINGS = ("utf-8", "cp949", "utf-16le", "utf-16be")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n([^\s:#][^\n:]*:.*?\n)---[ \t]*\n", re.DOTALL)
_TITLE = re.compile(r"^(?:title|제목)[ \t]*:[ \t'\"]*([^\n'\"]*)", re.MULTILINE | re.IGNORECASE)
_MARKUP = re.compile(r"\\([!-/:-@\[-`{-~])|(?<!\*)\*\*(?!\*)|^[ \t]*>|<!--[^<>]*-->|<br ?/?>")
_RULE = re.compile(r"[\s|:]*[-=*_]{3}[-=*_\s|:]*|\s*\|[ :]*-[-\s|:]*|\s*(```|~~~).*")
_TIGHT_HEADING = re.compile(r"^(#{1,6})(?:[\xa0\u3000]|(?=제\s?\d|부\s?칙))", re.MULTILINE)


def decode(data: bytes) -> str:
    """Any other encoding would be a guess of the library's, and is refused."""
    decoded = UnicodeDammit(data, user_encodings=("utf-8", "cp949"))
    text = decoded.unicode_markup or ""
    if decoded.original_encoding not in _ENCODINGS:
        raise UnreadableFile("it is neither UTF-8 nor CP949 text")
    if "\0" in text.strip("\0"):
        raise UnreadableFile("it holds NUL characters, as binary data or UTF-16 without a BOM does")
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
