"""Reads PPTX files: each slide's title, text, tables and speaker notes."""

from collections.abc import Iterator

from lxml.etree import _Element as Element

from mapae.knowledge.readers.base import (
    COMPOUND_FILE,
    Cell,
    DocumentText,
    Line,
    UnreadableFile,
    open_document,
    parse_part,
    related_parts,
)
from mapae.knowledge.readers.office_xml import OfficeReader, local_name

_PRESENTATION = "ppt/presentation.xml"
_REPEATED = ("sldNum", "dt", "ftr", "hdr")


def read(data: bytes) -> DocumentText:
    if data.startswith(COMPOUND_FILE):
        raise UnreadableFile("it is encrypted, or an old .ppt file under a new name")
    archive = open_document(data)
    parts, reader, lines = related_parts(archive, _PRESENTATION), SlideReader(), []
    seen: set[str] = set()
    for page, entry in enumerate(parse_part(archive, _PRESENTATION).iter("{*}sldId"), 1):
        links = [str(value) for name, value in entry.items() if str(name).endswith("}id")]
        if not links or parts[links[0]] in seen:
            continue  # a section's list of slides, or a slide that is listed twice
        seen.add(parts[links[0]])
        slide = parse_part(archive, parts[links[0]])
        if slide.get("show") in ("0", "false"):
            continue
        found = reader.lines(slide)
        for part in related_parts(archive, parts[links[0]]).values():
            if "/notesSlides/" in part or "/diagrams/data" in part:
                found += reader.lines(parse_part(archive, part))
        title = " ".join(line.text for line in found if line.level)
        lines.append(Line(title or f"Slide {page}", 2, page))
        lines += [line._replace(page=page) for line in found if not line.level]
    has_text = any(not line.level or line.text != f"Slide {line.page}" for line in lines)
    return DocumentText(lines if has_text else [])


class SlideReader(OfficeReader):
    SKIPPED = frozenset({"Fallback"})

    def element_text(self, element: Element) -> str | None:
        name = local_name(element)
        if name == "sp" and _placeholder(element) in _REPEATED:
            return ""
        return element.text or "" if name == "t" else " " if name == "br" else None

    def number_and_level(self, paragraph: Element) -> tuple[str, int]:
        shape = next(paragraph.iterancestors("{*}sp"), None)
        return "", int(shape is not None and _placeholder(shape) in ("title", "ctrTitle"))

    def cells(self, rows: list[list[Element]]) -> Iterator[list[Cell]]:
        for row in rows:
            yield [
                Cell(self.lines(cell), int(cell.get("rowSpan", 1)), int(cell.get("gridSpan", 1)))
                for cell in row
                if not {cell.get("hMerge"), cell.get("vMerge")} & {"1", "true"}
            ]


def _placeholder(shape: Element) -> str:
    found = shape.find("{*}nvSpPr/{*}nvPr/{*}ph")
    return "" if found is None else found.get("type", "")
