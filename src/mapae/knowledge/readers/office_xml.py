"""Walks the XML paragraphs and tables of Word and HWP documents, which have a similar structure."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lxml.etree import _Element as Element

from mapae.knowledge.readers.base import Cell, Line, render_table

_NUMERALS = {
    "circle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "ganada|syllable": "가나다라마바사아자차카타파하",
    "letter|latin": "abcdefghijklmnopqrstuvwxyz",
    "roman": "ⅠⅡⅢⅣⅤⅥⅦⅧⅨⅩⅪⅫ",
}


def local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


class OfficeReader(ABC):
    SKIPPED: frozenset[str]

    @abstractmethod
    def element_text(self, element: Element) -> str | None:
        """Return an element's text, or None if its children should be read instead."""

    @abstractmethod
    def number_and_level(self, paragraph: Element) -> tuple[str, int]:
        """Return a paragraph's automatic number and its heading level."""

    @abstractmethod
    def cells(self, rows: list[list[Element]]) -> Iterable[list[Cell]]: ...

    def lines(self, parent: Element) -> list[Line]:
        return [part for part in self._walk(parent) if isinstance(part, Line)]

    def note(self, element: Element) -> str:
        """Render a footnote or endnote inline, so that it stays with its sentence."""
        text = " ".join(line.text for line in self.lines(element)).strip()
        return f" [note: {text}]" if text else ""

    def _walk(self, parent: Element) -> Iterator[str | Line]:
        for element in parent:
            name = local_name(element)
            if name in self.SKIPPED:
                continue
            if name == "p":
                yield from self._paragraph(element)
            elif name == "tbl":
                for caption in element.findall("{*}caption"):
                    yield from self.lines(caption)
                rows = [list(_outermost(row, "tc")) for row in _outermost(element, "tr")]
                yield from render_table(self.cells(rows))
            elif (element_text := self.element_text(element)) is not None:
                yield element_text
            else:
                yield from self._walk(element)

    def _paragraph(self, paragraph: Element) -> Iterator[Line]:
        number, level = self.number_and_level(paragraph)
        parts = list(self._walk(paragraph))
        text = "".join(part for part in parts if isinstance(part, str))
        if text.strip():
            first, *rest = (number + text).strip().split("\n")
            yield from (Line(first, level), *map(Line, rest))
        yield from (part for part in parts if isinstance(part, Line))


def _outermost(parent: Element, name: str) -> Iterator[Element]:
    for child in parent:
        yield from [child] if local_name(child) == name else _outermost(child, name)


class ListLevel(NamedTuple):
    """The numbering format of one list level."""

    start: int
    style: str
    text: str
    """A template such as `제%1조` in Word or `제^1조` in HWP. The 1 refers to the first level."""


class Numbering:
    """Computes automatic numbers, such as 제3조 and ②, which the file does not store as text."""

    def __init__(self, placeholder: str) -> None:
        """`placeholder` is a pattern for a level's number in `ListLevel.text`."""
        self._placeholder = placeholder
        self._counts: dict[str, dict[int, int]] = {}

    def next(self, series: str, levels: list[ListLevel], depth: int, restart: bool = False) -> str:
        if depth >= len(levels):
            return ""
        before, start = self._counts.get(series, {}), levels[depth].start
        count = start if restart else before.get(depth, start - 1) + 1
        counts = self._counts[series] = {n: before[n] for n in before if n < depth} | {depth: count}

        def render(match: re.Match[str]) -> str:
            level = min(int(match[1]) - 1, depth)
            return _numeral(counts.get(level, levels[level].start), levels[level].style)

        return re.sub(self._placeholder, render, levels[depth].text) + " "


def _numeral(count: int, style: str) -> str:
    letters = next((signs for name, signs in _NUMERALS.items() if re.search(name, style, re.I)), "")
    return letters[count - 1] if 0 < count <= len(letters) else str(count)
