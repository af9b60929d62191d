"""Reads HWPX and HWP 5 files, including notes, with tracked changes accepted."""

import re
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

from hwpx import HwpxDocument
from hwpx.errors import Hwp5ConversionWarning, Hwp5Error
from hwpx.hwp5.cfb import CompoundFile
from lxml.etree import _Element as Element

from mapae.knowledge.readers.base import (
    COMPOUND_FILE,
    Cell,
    DocumentText,
    UnreadableFile,
    check_streams,
    open_document,
)
from mapae.knowledge.readers.office_xml import ListLevel, Numbering, OfficeReader, local_name

warnings.filterwarnings("ignore", category=Hwp5ConversionWarning)  # these concern layout only


def read(data: bytes) -> DocumentText:
    _check_readable(data)
    try:
        document: Any = HwpxDocument.open(data)
    except Hwp5Error as error:
        if error.code == "hwp5-distribution":
            raise UnreadableFile(
                "it is a distribution (배포용) document, which is encrypted"
            ) from None
        if re.search("password|encrypt|drm", error.code):
            raise UnreadableFile("it is encrypted") from None
        raise
    reader = HwpReader(document.oxml.headers[0].element)
    return DocumentText([line for part in document.sections for line in reader.lines(part.element)])


def _check_readable(data: bytes) -> None:
    if data.startswith(b"HWP Document File V3"):
        raise UnreadableFile("it is in the format of Hangul 97 or older; save it again as HWPX")
    if data.startswith(COMPOUND_FILE):
        parts = CompoundFile(data)
        check_streams(map(parts.read, parts.stream_paths()), -zlib.MAX_WBITS)
        return
    archive, manifest = open_document(data), "META-INF/manifest.xml"
    if manifest in archive.namelist() and b"encryption-data" in archive.read(manifest):
        raise UnreadableFile("it is encrypted")


class HwpReader(OfficeReader):
    SKIPPED = frozenset({"secPr", "header", "footer", "hiddenComment", "fieldBegin", "default"})

    def __init__(self, header: Element) -> None:
        self._headings = {
            shape.get("id"): heading
            for shape in header.iter("{*}paraPr")
            for heading in shape.iter("{*}heading")
        }
        self._lists = {
            numbering.get("id"): [
                ListLevel(
                    int(level.get("start") or 1), level.get("numFormat", ""), level.text or ""
                )
                for level in numbering.findall("{*}paraHead")
            ]
            for numbering in header.iter("{*}numbering")
        }
        self._numbering = Numbering(r"\^(10|[1-9])")
        self._deleted = False

    def element_text(self, element: Element) -> str | None:
        name = local_name(element)
        if name in ("footNote", "endNote"):
            return "" if self._deleted else self.note(element)
        if name != "t":
            return None
        parts = ["" if self._deleted else element.text or ""]
        for mark in element:
            kind = local_name(mark)
            self._deleted = {"deleteBegin": True, "deleteEnd": False}.get(kind, self._deleted)
            whitespace = "\n" if kind == "lineBreak" else " " * kind.endswith(("tab", "Space"))
            parts.append("" if self._deleted else whitespace + (mark.tail or ""))
        return "".join(parts)

    def number_and_level(self, paragraph: Element) -> tuple[str, int]:
        heading = self._headings.get(paragraph.get("paraPrIDRef"))
        if heading is None or heading.get("type") not in ("OUTLINE", "NUMBER"):
            return "", 0
        depth, series = int(heading.get("level", "0")), heading.get("idRef", "")
        if heading.get("type") == "OUTLINE":
            section = paragraph.getroottree().find(".//{*}secPr")
            series = "" if section is None else section.get("outlineShapeIDRef", "")
        number = self._numbering.next(series, self._lists.get(series, []), depth)
        return number, (depth + 1) * (heading.get("type") == "OUTLINE")

    def cells(self, rows: list[list[Element]]) -> Iterator[list[Cell]]:
        def cell(element: Element) -> Cell:
            span = element.find("{*}cellSpan")
            spans = [1 if span is None else int(span.get(n, "1")) for n in ("rowSpan", "colSpan")]
            return Cell(self.lines(element), *spans)

        return ([cell(element) for element in row] for row in rows)
