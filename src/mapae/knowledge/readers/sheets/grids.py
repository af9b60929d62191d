"""Loads the cells of XLSX, XLS and CSV files, before any header or type is known."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO, StringIO
from itertools import islice
from typing import Any, NamedTuple

import python_calamine as calamine

from mapae.knowledge.readers.base import COMPOUND_FILE, UnreadableFile, open_zip

MAX_ROWS = 1_000_000
MAX_OTHER_ROWS = 10_000
"""Room for titles, subtotals and empty rows beside the rows of data."""
MAX_COLUMNS = 1000
MAX_CELLS = 20_000_000
MAX_UNPACKED_BYTES = 1_000_000_000

Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of the first and last cell of a merged range."""

_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_HTML = re.compile(r"\s*<(!doctype html|html|meta|table|head|style)", re.IGNORECASE)
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\r?\n')


class Grid(NamedTuple):
    name: str
    rows: list[list[Any]]
    """Rows of equal length, starting at A1. An empty cell is ""."""
    merges: Sequence[Merge] = ()
    delimiter: str = ""


def load_grids(data: bytes) -> Iterator[Grid]:
    """Go by the content, since many systems export text or HTML under the name `.xls`."""
    if data.startswith((b"PK\x03", COMPOUND_FILE)):
        yield from _workbook(data)
        return
    from mapae.knowledge.readers.plain_text import decode

    text = decode(data)
    yield from _html_tables(text) if _HTML.match(text) else [_delimited(text)]


def check_shape(rows: int, columns: int) -> None:
    if rows > MAX_ROWS + MAX_OTHER_ROWS:
        raise UnreadableFile(f"it has a sheet of more than {MAX_ROWS:,} rows")
    if columns > MAX_COLUMNS:
        raise UnreadableFile(f"it has a sheet of more than {MAX_COLUMNS:,} columns")
    if rows * columns > MAX_CELLS:
        raise UnreadableFile(f"it has more than {MAX_CELLS:,} cells")


def _workbook(data: bytes) -> Iterator[Grid]:
    is_zip = not data.startswith(COMPOUND_FILE)
    if not is_zip and _ENCRYPTED in data:
        raise UnreadableFile("it is encrypted")
    archive = open_zip(data, MAX_UNPACKED_BYTES) if is_zip else None
    try:
        book = calamine.CalamineWorkbook.from_filelike(BytesIO(data))
    except calamine.PasswordError:
        raise UnreadableFile("it is encrypted") from None
    cells = 0
    for about in book.sheets_metadata:
        is_visible = about.visible == calamine.SheetVisibleEnum.Visible
        if not is_visible or about.typ != calamine.SheetTypeEnum.WorkSheet:
            continue
        try:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
        except calamine.CalamineError as error:
            if "limit exceeded" in str(error):
                raise UnreadableFile(f"it has more than {MAX_CELLS:,} cells") from None
            raise
        if sheet.end is None:
            continue
        height, width = sheet.end[0] + 1, sheet.end[1] + 1
        check_shape(height, width)
        if (cells := cells + height * width) > MAX_CELLS:
            raise UnreadableFile(f"it has more than {MAX_CELLS:,} cells")
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        for row in rows:
            if calamine.CellError in map(type, row):
                row[:] = (c.value if isinstance(c, calamine.CellError) else c for c in row)
        if archive:
            from mapae.knowledge.readers.sheets.zero_padding import apply_zero_padding

            apply_zero_padding(archive, about.name, rows)
        yield Grid(about.name, rows, sheet.merged_cell_ranges)


def _delimited(text: str) -> Grid:
    if declared := _DECLARED_DELIMITER.match(text):
        text, delimiter = text[declared.end() :], declared[1]
    else:
        delimiter = max(",\t;|", key=lambda each: _regular_rows(text[:100_000], each))
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = StringIO(text.rstrip("\0\x1a"), newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return Grid("", _padded(reader), delimiter=delimiter)
    except csv.Error as error:
        raise UnreadableFile(f"its quotes do not match, at line {reader.line_num:,}") from error


def _regular_rows(sample: str, delimiter: str) -> tuple[int, int]:
    """Return how many rows a delimiter splits into the same number of cells, and that number."""
    rows = islice(csv.reader(StringIO(sample, newline=""), delimiter=delimiter), 200)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _html_tables(text: str) -> Iterator[Grid]:
    from lxml import html

    page = html.fromstring(text.encode(), parser=html.HTMLParser(encoding="utf-8"))
    for table in page.iter("table"):
        if table.find(".//table") is not None:
            continue  # it only lays out the page
        rows: list[list[str]] = []
        merges: list[Merge] = []
        covered_until: dict[int, int] = {}
        for number, row in enumerate(table.iter("tr")):
            cells: list[str] = []
            rows.append(cells)
            for cell in row.iter("td", "th"):
                while covered_until.get(len(cells), 0) > number:
                    cells.append("")
                height, width = (max(int(cell.get(n) or 1), 1) for n in ("rowspan", "colspan"))
                first, end = len(cells), len(cells) + width
                check_shape(number, end)
                cells += ["".join(map(str, cell.itertext())), *[""] * (width - 1)]
                if height * width > 1:
                    merges.append(((number, first), (number + height - 1, end - 1)))
                    covered_until |= dict.fromkeys(range(first, end), number + height)
        yield Grid("", _padded(rows), merges)


def _padded(source: Iterable[list[str]]) -> list[list[Any]]:
    rows = list(islice(source, MAX_ROWS + MAX_OTHER_ROWS + 1))
    width = max(map(len, rows), default=0)
    check_shape(len(rows), width)
    for row in rows:
        if len(row) < width:
            row += [""] * (width - len(row))
    return rows
