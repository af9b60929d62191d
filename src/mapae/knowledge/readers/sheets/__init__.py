"""Reads workbooks and CSV files as tables with named, typed columns."""

from mapae.knowledge.readers.base import DocumentText, Line, UnreadableFile
from mapae.knowledge.readers.sheets.cells import as_text
from mapae.knowledge.readers.sheets.grids import load_grids
from mapae.knowledge.readers.sheets.layout import Sheet, find_tables


def read_sheets(data: bytes) -> list[Sheet]:
    """Return the tables of every visible sheet. Cover sheets and empty forms come last."""
    if sheets := [sheet for grid in load_grids(data) for sheet in find_tables(grid)]:
        return sorted(sheets, key=lambda sheet: len(sheet.values) < 2 or not sheet.values[0])
    raise UnreadableFile("it is empty")


def read(data: bytes) -> DocumentText:
    """Return the tables as text, with the titles, totals and notes around them."""
    lines = []
    for sheet in read_sheets(data):
        lines += [Line(sheet.name, 2), *map(Line, sheet.outside)]
        rows = (sheet.columns, *zip(*sheet.values, strict=True))
        lines += [Line(f"| {' | '.join(map(as_text, row))} |") for row in rows]
    return DocumentText(lines)
