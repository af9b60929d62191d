"""Word and Hangul both store paragraphs and tables as XML. This walks either."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lxml.etree import _Element as Element

from mapae.knowledge.readers.base import Cell, Line, table

_NUMERALS = {
    "circle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "ganada|syllable": "가나다라마바사아자차카타파하",
    "letter|latin": "abcdefghijklmnopqrstuvwxyz",
    "roman": "ⅠⅡⅢⅣⅤⅥⅦⅧⅨⅩⅪⅫ",
}


def name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


class OfficeReader(ABC):
    SKIPPED: frozenset[str]

    @abstractmethod
    def words(self, element: Element) -> str | None:
        """The text that an element stands for, or None to look inside it."""

    @abstractmethod
    def opening(self, paragraph: Element) -> tuple[str, int]:
        """A paragraph's automatic number and its heading level."""

    @abstractmethod
    def cells(self, rows: list[list[Element]]) -> Iterable[list[Cell]]: ...

    def lines(self, parent: Element) -> list[Line]:
        return [part for part in self._flow(parent) if isinstance(part, Line)]

    def note(self, element: Element) -> str:
        """In its place, so that it stays with the sentence that it qualifies."""
        text = " ".join(line.text for line in self.lines(element)).strip()
        return f" [note: {text}]" if text else ""

    def _flow(self, parent: Element) -> Iterator[str | Line]:
        for element in parent:
            name = name_of(element)
            if name in self.SKIPPED:
                continue
            if name == "p":
                yield from self._paragraph(element)
            elif name == "tbl":
                for caption in element.findall("{*}caption"):
                    yield from self.lines(caption)
                rows = [list(_nearest(row, "tc")) for row in _nearest(element, "tr")]
                yield from table(self.cells(rows))
            elif (words := self.words(element)) is not None:
                yield words
            else:
                yield from self._flow(element)

    def _paragraph(self, paragraph: Element) -> Iterator[Line]:
        number, level = self.opening(paragraph)
        parts = list(self._flow(paragraph))
        text = "".join(part for part in parts if isinstance(part, str))
        if text.strip():
            first, *rest = (number + text).strip().split("\n")
            yield from (Line(first, level), *map(Line, rest))
        yield from (part for part in parts if isinstance(part, Line))


def _nearest(parent: Element, name: str) -> Iterator[Element]:
    for child in parent:
        yield from [child] if name_of(child) == name else _nearest(child, name)


class ListLevel(NamedTuple):
    """How one level of a list is numbered."""

    start: int
    style: str
    text: str
    """Such as `제%1조` in Word and `제^1조` in Hangul: 1 is the first level's count."""


class Numbering:
    """Numbers that the editor shows but does not store, such as 제3조 and ②."""

    def __init__(self, slot: str) -> None:
        """`slot` finds a level's number in a `Level.text`."""
        self._slot = slot
        self._counts: dict[str, dict[int, int]] = {}

    def next(self, series: str, levels: list[ListLevel], depth: int, restart: bool = False) -> str:
        if depth >= len(levels):
            return ""
        before, start = self._counts.get(series, {}), levels[depth].start
        count = start if restart else before.get(depth, start - 1) + 1
        counts = self._counts[series] = {n: before[n] for n in before if n < depth} | {depth: count}

        def written(match: re.Match[str]) -> str:
            level = min(int(match[1]) - 1, depth)
            return _numeral(counts.get(level, levels[level].start), levels[level].style)

        return re.sub(self._slot, written, levels[depth].text) + " "


def _numeral(count: int, style: str) -> str:
    letters = next((signs for name, signs in _NUMERALS.items() if re.search(name, style, re.I)), "")
    return letters[count - 1] if 0 < count <= len(letters) else str(count)
