"""Reads PDF files, removing page headers and footers and rejoining wrapped lines."""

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

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe
_STREAM = re.compile(rb">>\s{0,4}stream\r?\n")
_PICTURE = re.compile(rb"/Subtype\s*/Image")
_ITEM = re.compile(r"[①-⑳□○●◦•※\[-]|(\d{1,2}(의\d+)?|[가나다라마바사아자차카타파하])[.)] ")
_SPLIT_VERB = re.compile(r"[한된있없본는같른둔준니이]다\.")
_WRAPPED = re.compile(r".{20,}[^.:>\]\d]")


def read(data: bytes) -> DocumentText:
    check_streams(_streams(data), zlib.MAX_WBITS)
    pages, scanned = _pages(data)
    if scanned and not any(pages):
        raise UnreadableFile("it is scanned, with pictures and no text; run OCR on it first")
    lost = f"these pages are scanned and have no text: {', '.join(map(str, scanned))}"
    return DocumentText(
        _join_wrapped_lines(list(_remove_headers_and_footers(pages))), lost=lost if scanned else ""
    )


def _streams(data: bytes) -> Iterator[memoryview]:
    """Yield all streams except images, which are never decompressed."""
    for match in _STREAM.finditer(data):
        header = data[max(match.start() - 1000, 0) : match.start()].rpartition(b" obj")[2]
        if not _PICTURE.search(header):
            yield memoryview(data)[match.end() :]


def _pages(data: bytes) -> tuple[list[list[str]], list[int]]:
    """Return the lines of each page, and the numbers of the pages that are scanned images."""
    pages, scanned = [], []
    with _PDFIUM_LOCK:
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


def _remove_headers_and_footers(pages: list[list[str]]) -> Iterator[Line]:
    """Remove lines at the top or bottom of most pages that differ only in the page number."""

    def shapes(number: int, lines: list[str]) -> dict[int, set[str]]:
        edge = {*range(EDGE_LINES), *range(len(lines) - EDGE_LINES, len(lines))}
        return {
            n: {line, *(_with_page_offset(number, line, m) for m in re.finditer(r"\d{1,5}", line))}
            for n, line in enumerate(lines)
            if n in edge and len(line) <= 100 and not may_start_section(line)
        }

    edges = [shapes(number, lines) for number, lines in enumerate(pages, 1)]
    seen = Counter(shape for edge in edges for shape in set().union(*edge.values()))
    threshold, kept = max(len(pages) / 2, 1), set()
    for number, (lines, edge) in enumerate(zip(pages, edges, strict=True), 1):
        for n, line in enumerate(lines):
            if any(seen[shape] > threshold for shape in edge.get(n, ())):
                # Keep the first occurrence, because it is often the document's title.
                if seen[line] <= threshold or line in kept:
                    continue
                kept.add(line)
            yield Line(line, page=number)


def _with_page_offset(page: int, line: str, number: re.Match[str]) -> str:
    """Replace a number in the line with its offset from the page number."""
    return f"{line[: number.start()]}\0{int(number[0]) - page}{line[number.end() :]}"


def _join_wrapped_lines(lines: list[Line]) -> list[Line]:
    """Join wrapped lines.

    Korean also wraps inside words, so the document's other text decides whether to insert a space.
    """
    pairs = Counter(re.findall(r"(?=([가-힣] ?[가-힣]))", "\n".join(line.text for line in lines)))
    paragraphs: list[tuple[list[str], int | None]] = []
    last = Line("")
    for line in lines:
        is_item = _ITEM.match(line.text) and not _SPLIT_VERB.match(last.text[-1:] + line.text)
        begins = is_item or may_start_section(line.text)
        if line.page == last.page and _WRAPPED.fullmatch(last.text) and not begins:
            left, right = last.text[-1], line.text[0]
            is_one_word = (
                pairs[left + right] > pairs[f"{left} {right}"]
                or left == "\ufffe"
                or bool(_SPLIT_VERB.match(left + line.text))
            )
            paragraphs[-1][0].append(line.text if is_one_word else f" {line.text}")
        else:
            paragraphs.append(([line.text], line.page))
        last = line
    return [Line("".join(parts), page=page) for parts, page in paragraphs]
