"""PDF: pages without their running heads, and with wrapped lines joined again."""

import re
import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

import pypdfium2 as pdfium  # type: ignore[import-untyped]

from mapae.knowledge.law_articles import may_start_section
from mapae.knowledge.readers.base import DocumentText, Line, UnreadableFile, check_streams

EDGE_LINES = 2

_ONE_AT_A_TIME = threading.Lock()  # PDFium is not thread-safe
_STREAM = re.compile(rb">>\s{0,4}stream\r?\n")
_PICTURE = re.compile(rb"/Subtype\s*/Image")
_ITEM = re.compile(r"[①-⑳□○●◦•※\[-]|(\d{1,2}(의\d+)?|[가나다라마바사아자차카타파하])[.)] ")
_CUT_VERB = re.compile(r"[한된있없본는같른둔준니이]다\.")
_WRAPPED = re.compile(r".{20,}[^.:>\]\d]")


def read(data: bytes) -> DocumentText:
    check_streams(_streams(data), zlib.MAX_WBITS)
    pages, scanned = _pages(data)
    if scanned and not any(pages):
        raise UnreadableFile("it is scanned, with pictures and no text; run OCR on it first")
    lost = f"these pages are scanned and have no text: {', '.join(map(str, scanned))}"
    return DocumentText(
        _unwrapped(list(_without_running_heads(pages))), lost=lost if scanned else ""
    )


def _streams(data: bytes) -> Iterator[memoryview]:
    """All but the pictures, which are never unpacked."""
    for match in _STREAM.finditer(data):
        about = data[max(match.start() - 1000, 0) : match.start()].rpartition(b" obj")[2]
        if not _PICTURE.search(about):
            yield memoryview(data)[match.end() :]


def _pages(data: bytes) -> tuple[list[list[str]], list[int]]:
    pages, scanned = [], []
    with _ONE_AT_A_TIME:
        try:
            document = pdfium.PdfDocument(data)
        except pdfium.PdfiumError as error:
            if re.search("password|security", str(error), re.IGNORECASE):
                raise UnreadableFile("it is encrypted") from None
            raise
        with closing(document):
            for number, page in enumerate(document, 1):
                with closing(page):
                    lines = page.get_textpage().get_text_range().splitlines()
                    pages.append([line.strip() for line in lines if line.strip()])
                    if not pages[-1] and any(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE])):
                        scanned.append(number)
    return pages, scanned


def _without_running_heads(pages: list[list[str]]) -> Iterator[Line]:
    """A running head is at the edge of most pages, and the same but for the page's number."""

    def shapes(number: int, lines: list[str]) -> dict[int, set[str]]:
        edge = {*range(EDGE_LINES), *range(len(lines) - EDGE_LINES, len(lines))}
        return {
            n: {line, *(_counted_from(number, line, m) for m in re.finditer(r"\d{1,5}", line))}
            for n, line in enumerate(lines)
            if n in edge and len(line) <= 100 and not may_start_section(line)
        }

    edges = [shapes(number, lines) for number, lines in enumerate(pages, 1)]
    seen = Counter(shape for edge in edges for shape in set().union(*edge.values()))
    most, kept = max(len(pages) / 2, 1), set()
    for number, (lines, edge) in enumerate(zip(pages, edges, strict=True), 1):
        for n, line in enumerate(lines):
            if any(seen[shape] > most for shape in edge.get(n, ())):
                # Its words are kept once: they are often the document's title.
                if seen[line] <= most or line in kept:
                    continue
                kept.add(line)
            yield Line(line, page=number)


def _counted_from(page: int, line: str, number: re.Match[str]) -> str:
    return f"{line[: number.start()]}\0{int(number[0]) - page}{line[number.end() :]}"


def _unwrapped(lines: list[Line]) -> list[Line]:
    """Korean wraps inside words too. The rest of the document says where a space belongs."""
    pairs = Counter(re.findall(r"(?=([가-힣] ?[가-힣]))", "\n".join(line.text for line in lines)))
    paragraphs: list[tuple[list[str], int | None]] = []
    last = Line("")
    for line in lines:
        is_item = _ITEM.match(line.text) and not _CUT_VERB.match(last.text[-1:] + line.text)
        begins = is_item or may_start_section(line.text)
        if line.page == last.page and _WRAPPED.fullmatch(last.text) and not begins:
            left, right = last.text[-1], line.text[0]
            glued = (
                pairs[left + right] > pairs[f"{left} {right}"]
                or left == "\ufffe"
                or bool(_CUT_VERB.match(left + line.text))
            )
            paragraphs[-1][0].append(line.text if glued else f" {line.text}")
        else:
            paragraphs.append(([line.text], line.page))
        last = line
    return [Line("".join(parts), page=page) for parts, page in paragraphs]
