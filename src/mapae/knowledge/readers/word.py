"""Reads DOCX files, including notes and automatic numbers, with tracked changes accepted."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any

import docx
from docx.oxml import parse_xml
from lxml.etree import _Element as Element

from mapae.knowledge.readers.base import (
    COMPOUND_FILE,
    Cell,
    DocumentText,
    UnreadableFile,
    open_document,
)
from mapae.knowledge.readers.office_xml import ListLevel, Numbering, OfficeReader, local_name

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_SPECIAL_CHARACTERS = {"tab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}


def read(data: bytes) -> DocumentText:
    if data.startswith(COMPOUND_FILE):
        raise UnreadableFile("it is encrypted, or an old .doc file under a new name")
    open_document(data)
    document = docx.Document(BytesIO(data))
    return DocumentText(WordReader(document).lines(document.element.body))


class WordReader(OfficeReader):
    SKIPPED = frozenset({"pPr", "del", "moveFrom", "Fallback"})

    def __init__(self, document: Any) -> None:
        def by_id(part: str, tag: str, id: str) -> dict[str, Element]:
            links = [r for r in document.part.rels.values() if r.reltype.endswith(f"/{part}")]
            roots = [parse_xml(link.target_part.blob) for link in links]
            return {e.get(W + id, ""): e for root in roots for e in root.findall(W + tag)}

        self._styles = by_id("styles", "style", "styleId")
        self._lists = by_id("numbering", "num", "numId")
        self._list_kinds = by_id("numbering", "abstractNum", "abstractNumId")
        self._notes = {
            f"{kind}Reference": by_id(f"{kind}s", kind, "id") for kind in ("footnote", "endnote")
        }
        self._numbering = Numbering(r"%([1-9])")
        self._restarted: set[tuple[str, int]] = set()

    def element_text(self, element: Element) -> str | None:
        name = local_name(element)
        if name in self._notes:
            note = self._notes[name].pop(element.get(W + "id", ""), None)
            return "" if note is None else self.note(note)
        return element.text or "" if name == "t" else _SPECIAL_CHARACTERS.get(name)

    def number_and_level(self, paragraph: Element) -> tuple[str, int]:
        style = self._styles.get(_value(paragraph, "pPr/pStyle"))

        def setting(path: str) -> str:
            return _value(paragraph, f"pPr/{path}") or _value(style, f"pPr/{path}")

        outline = int(setting("outlineLvl") or 9)
        number = self._number(setting("numPr/numId"), int(setting("numPr/ilvl") or 0))
        return number, outline + 1 if outline < 9 else 0

    def cells(self, rows: list[list[Element]]) -> Iterator[list[Cell]]:
        above: dict[int, Cell] = {}
        for row in rows:
            cells, column = [], 0
            for element in row:
                merge = element.find(f"{W}tcPr/{W}vMerge")
                if merge is None or merge.get(W + "val") == "restart" or column not in above:
                    columns = int(_value(element, "tcPr/gridSpan") or 1)
                    above[column] = Cell(self.lines(element), columns=columns)
                cells.append(above[column])
                column += above[column].columns
            yield cells

    def _number(self, list_id: str, depth: int) -> str:
        """Return the next list number. Lists with one definition share a count unless restarted."""
        instance = self._lists.get(list_id)
        series = _value(instance, "abstractNumId")
        kind = self._list_kinds.get(series)
        levels = [] if kind is None else [_level(level) for level in kind.findall(W + "lvl")]
        if instance is None or depth >= len(levels) or levels[depth].style == "bullet":
            return ""
        start = _value(instance.find(f"{W}lvlOverride[@{W}ilvl='{depth}']"), "startOverride")
        if restart := bool(start) and (list_id, depth) not in self._restarted:
            levels[depth] = levels[depth]._replace(start=int(start))
            self._restarted.add((list_id, depth))
        return self._numbering.next(series, levels, depth, restart)


def _level(level: Element) -> ListLevel:
    start = int(_value(level, "start") or 1)
    return ListLevel(start, _value(level, "numFmt"), _value(level, "lvlText"))


def _value(element: Element | None, path: str) -> str:
    found = None if element is None else element.find(W + path.replace("/", f"/{W}"))
    return "" if found is None else found.get(W + "val", "")
