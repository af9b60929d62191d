"""Writes a table as XLSX or CSV, with personal data as its reader may see it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mapae.privacy.vault import Vault
from mapae.tables.masking import mask_cells
from mapae.tables.table import Cell, Column, Table, cell_text
from mapae.values import truncate

_CHUNK_ROWS = 2_000
_SPREADSHEET_DIGITS = 15
"""A spreadsheet rounds a longer number, so that is written as text."""
_MAX_CELL_CHARACTERS = 32_767
_MAX_CELLS_IN_MEMORY = 200_000
_EXCEL_TIME = re.compile(r"(?!1900-0[12])(?:19|[2-9]\d)\d\d-\d\d-\d\d[T 0-9:.]*")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9][0-9,.]*")

Row = Sequence[Cell]


def visible_rows(vault: Vault, table: Table, *, in_full: bool) -> Iterator[Row]:
    """Yield the header and the rows, partly hidden. `in_full` still hides secrets.

    This adds values to the vault, so pass a copy.
    """
    yield [name if in_full else vault.display(vault.mask(name)) for name in table.names]
    for start in range(0, len(table), _CHUNK_ROWS):
        part = table.slice(start, start + _CHUNK_ROWS)
        columns = zip(part.columns, part.cells, strict=True)
        yield from zip(*(_visible(vault, part, *one, in_full) for one in columns), strict=True)


def _visible(vault: Vault, table: Table, column: Column, cells: Row, in_full: bool) -> Row:
    distinct: list[Cell] = [cell for cell in dict.fromkeys(cells) if cell not in (None, "")]
    shown: dict[Cell, Cell]
    if in_full and column.personal != "SECRET" and (column.personal or column.type != "text"):
        return cells
    if column.personal and column.rule != "range":
        shown = {cell: vault.display_value(column.personal, cell_text(cell)) for cell in distinct}
    else:

        def reveal(match: re.Match[str]) -> str:
            return "****" if match[1] == "SECRET" else vault.value_of(match[0]) or match[0]

        shown = {
            cell: vault.policy.placeholder.sub(reveal, text) if in_full else vault.display(text)
            for cell, text in zip(distinct, mask_cells(vault, table, column, distinct), strict=True)
            if isinstance(text, str) and text != cell_text(cell)
        }
    return list(map(shown.get, cells, cells))


def write_csv(rows: Iterable[Row]) -> bytes:
    """Write UTF-8 with a byte order mark, without which Korean Excel misreads it."""
    with io.TextIOWrapper(buffer := io.BytesIO(), "utf-8-sig", newline="") as text:
        # Quoting every text keeps it one cell where the separator is a semicolon or a tab.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            writer.writerow(map(_csv_cell, row))
        text.flush()
        return buffer.getvalue()


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, str):
        is_formula = _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell)
        return f"'{cell}" if is_formula else cell
    is_scientific = isinstance(cell, Decimal) and "E" in str(cell)
    return cell_text(cell) if is_scientific or isinstance(cell, bool) else cell


def write_xlsx(table: Table, rows: Iterator[Row], sheet_name: str, folder: Path) -> bytes:
    """Write one sheet. A large one passes through a private temporary folder inside `folder`."""
    from xlsxwriter import Workbook

    is_large = len(table) * len(table.columns) > _MAX_CELLS_IN_MEMORY
    with TemporaryDirectory(dir=folder, prefix=".") as scratch:
        options = {"constant_memory": is_large, "in_memory": not is_large, "tmpdir": scratch}
        with Workbook(buffer := io.BytesIO(), options | {"use_zip64": is_large}) as book:
            sheet, bold = book.add_worksheet(sheet_name), book.add_format({"bold": True})
            columns = zip(table.columns, table.cells, strict=True)
            formats = [book.add_format({"num_format": _number_format(*one)}) for one in columns]
            first = list(islice(rows, 100))
            for at, cells in enumerate(zip(*first, strict=True)):
                width = max(len(cell_text(cell).encode("cp949", "replace")) for cell in cells)
                sheet.set_column(at, at, min(width * 1.2 + 3, 60))
                sheet.write_string(0, at, _xlsx_text(cells[0]), bold)
            sheet.freeze_panes(1, 0)
            for number, row in enumerate(chain(first[1:], rows), 1):
                for at, cell in enumerate(row):
                    _write_cell(
                        sheet, number, at, _xlsx_value(table.columns[at], cell), formats[at]
                    )
    return buffer.getvalue()


def _write_cell(sheet: Any, row: int, column: int, value: Cell | datetime, format: Any) -> None:
    """Never call `sheet.write`, which turns some texts into formulas and links."""
    if isinstance(value, str):
        sheet.write_string(row, column, _xlsx_text(value), format)
    elif isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, datetime):
        sheet.write_datetime(row, column, value, format)
    elif value is not None:
        sheet.write_number(row, column, value, format)


def _xlsx_value(column: Column, cell: Cell) -> Cell | datetime:
    if isinstance(cell, str):
        is_time = column.type in ("date", "timestamp") and _EXCEL_TIME.fullmatch(cell)
        return datetime.fromisoformat(cell) if is_time else cell
    if cell is None or isinstance(cell, bool):
        return cell
    digits = cell_text(cell).replace(".", "").strip("-0")
    return cell_text(cell) if len(digits) > _SPREADSHEET_DIGITS or column.personal else cell


def _xlsx_text(cell: Cell) -> str:
    text = truncate(cell_text(cell), _MAX_CELL_CHARACTERS - 2)
    # XlsxWriter would copy such a text into the sheet as XML.
    return f"{text} " if text.startswith("<r>") and text.endswith("</r>") else text


def _number_format(column: Column, cells: Row) -> str:
    if column.personal or column.type in ("text", "timestamptz"):
        return "@"
    if column.type in ("date", "timestamp"):
        return "yyyy-mm-dd" if column.type == "date" else "yyyy-mm-dd hh:mm:ss"
    places = max((len(cell_text(cell).partition(".")[2]) for cell in set(cells)), default=0)
    return f"0.{'0' * min(places, 8)}" if places else "0"
