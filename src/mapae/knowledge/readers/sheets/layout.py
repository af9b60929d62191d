"""Finds the tables in a sheet, leaving out titles, repeated headers, total rows and footnotes."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

from mapae.knowledge.readers.base import UnreadableFile
from mapae.knowledge.readers.sheets.cells import Value, as_text, parse, type_column
from mapae.knowledge.readers.sheets.grids import MAX_ROWS, Grid
from mapae.knowledge.readers.sheets.header import HeaderFinder, filled_cells, has_only_labels

MAX_TABLES = 50

_TOTAL = re.compile(
    r"[\[(<]?\s*(?:(?:.{0,30}[ (])?(?:총?\s*합\s*계|[총소누]\s*계|(?:grand |sub-? ?)?totals?)"
    r"|(?:.{1,30} )?계|총\s*[합액]|합|평\s*균|sum|average)\s*[\])>:]?(?:\s*\(.{0,20}\))?",
    re.IGNORECASE,
)
_TOTAL_WORDS = ("계", "합", "총", "균", "total", "sum", "average")
"""A quick test that most columns fail."""
_UNIT = re.compile(r"-|[(\[].{1,12}[)\]]|[천만]?원|백만원|%|건|KRW|USD")
_FOOTNOTE = re.compile(r"[※*#]|```|주\s?\d?\)|[^:]{1,20}:\s|.*이하\s*여백|-?\s*끝\s*[-.]?$")


class Sheet(NamedTuple):
    """One table of a sheet."""

    name: str
    columns: list[str]
    values: list[list[Value]]
    """The values of each column."""
    outside: list[str]
    """The rows that are not part of the table, as text."""
    problems: dict[str, str]
    """Why sums over a column need care, by the column's name."""


def find_tables(grid: Grid) -> Iterator[Sheet]:
    numbers = [n for n, row in enumerate(grid.rows) if _is_filled(row)]
    for tables in count(1):
        if not numbers:
            return
        if tables > MAX_TABLES:
            raise UnreadableFile(f"it has a sheet of more than {MAX_TABLES} tables")
        header = HeaderFinder(grid, numbers).find()
        titles, body = numbers[: header.start], numbers[header.end :]
        header_rows = [grid.rows[n] for n in numbers[header.start : header.end]]
        body = [n for n in body if grid.rows[n] not in header_rows]
        if len(body) > 1 and len(header.names) > 1 and _is_unit_row(grid.rows[body[0]]):
            titles.append(body.pop(0))
        end = _next_table(grid, body)
        body, numbers = body[:end], body[end:]
        others = _footnotes(grid, body) if len(header.names) > 1 else set()
        others |= _totals(grid, [n for n in body if n not in others])
        outside = [" | ".join(filled_cells(grid.rows[n]).values()) for n in titles + sorted(others)]
        yield _table(grid, header.names, [n for n in body if n not in others], outside)


def _is_filled(row: list[Any]) -> bool:
    return any(map(as_text, row))


def _is_unit_row(row: list[Any]) -> bool:
    return has_only_labels(row) and all(map(_UNIT.fullmatch, filled_cells(row).values()))


def _next_table(grid: Grid, body: list[int]) -> int:
    """Return where another table starts: after an empty row, with labels under numbers."""
    numeric = [c for c, cell in enumerate(grid.rows[body[0]]) if _is_number(cell)] if body else []
    for n in range(1, len(body) - 1) if numeric else ():
        if body[n] == body[n - 1] + 1:
            continue
        has_title = len(filled_cells(grid.rows[body[n]])) == 1 and n + 2 < len(body)
        labels, below = (grid.rows[number] for number in body[n + has_title : n + has_title + 2])
        cells = filled_cells(labels)
        if len(cells) > 1 and has_only_labels(labels) and not has_only_labels(below):
            replaces_numbers = any(isinstance(parse(labels[c]), str) for c in numeric)
            is_narrower = filled_cells(below).keys() == cells.keys()
            if is_narrower and (replaces_numbers or not any(map(cells.get, numeric))):
                return n
    return len(body)


def _footnotes(grid: Grid, body: list[int]) -> set[int]:
    """Return the last rows, if each has one text that reads as a note or follows an empty row."""
    start = len(body)
    while start and len(filled_cells(grid.rows[body[start - 1]])) == 1:
        start -= 1
    for n in range(max(start, 1), len(body)):
        [text] = filled_cells(grid.rows[body[n]]).values()
        is_apart = body[n] > body[n - 1] + 1 and " " in text
        if is_apart or _FOOTNOTE.match(text) or _TOTAL.fullmatch(text):
            return set(body[n:])
    return set()


def _totals(grid: Grid, body: list[int]) -> set[int]:
    """Return the total rows. A label is not enough, since a customer may be called Total."""
    rows = [grid.rows[n] for n in body]
    labels = {label for column in zip(*rows, strict=True) for label in _total_labels(column)}
    totals: set[int] = set()
    group: list[list[Any]] = []
    data: list[list[Any]] = []
    for number, row in zip(body, rows, strict=True):
        is_last = number == body[-1]
        if data and not labels.isdisjoint(row):
            is_total = _lacks_text(row, data[0]) or _adds_up(row, group)
            is_total = is_total or (is_last and _adds_up(row, data))
        elif not labels.isdisjoint(row) and not is_last:  # a total above its rows
            is_total = number == body[0] and len(rows) > 2 and _adds_up(row, rows[1:])
        else:
            has_no_text = is_last and not any(isinstance(parse(cell), str) for cell in row)
            is_total = has_no_text and len(data) > 1 and _lacks_text(row, data[0])
            is_total = is_total and _adds_up(row, data)
        if is_total:
            totals.add(number)
            group = []
        else:
            group.append(row)
            data.append(row)
    return totals


def _total_labels(column: Sequence[Any]) -> list[str]:
    texts = [cell for cell in column if isinstance(cell, str)]
    joined = "\n".join(texts).lower()
    if not any(word in joined for word in _TOTAL_WORDS):
        return []
    return [text for text in set(texts) if _TOTAL.fullmatch(text.strip())]


def _lacks_text(row: list[Any], first: list[Any]) -> bool:
    """Return whether a row leaves out what describes a record, and keeps only label and numbers."""
    described = [n for n, cell in enumerate(first) if as_text(cell) and not _is_number(cell)]
    kept = [cell for cell in row if isinstance(parse(cell), str)]
    is_label_for_number = any(
        _is_number(above) and _TOTAL.fullmatch(as_text(cell))
        for above, cell in zip(first, row, strict=True)
    )
    is_sparse = any(parse(row[n]) is None for n in described)
    return len(kept) <= 2 and (is_sparse or is_label_for_number)


def _adds_up(row: list[Any], above: Sequence[list[Any]]) -> bool:
    return any(
        total == sum(v for each in above if isinstance(v := parse(each[column]), int | Decimal))
        for column, total in enumerate(map(parse, row))
        if total and isinstance(total, int | Decimal)
    )


def _is_number(cell: Any) -> bool:
    return isinstance(parse(cell), int | Decimal)


def _table(grid: Grid, names: dict[int, str], body: list[int], outside: list[str]) -> Sheet:
    if len(body) > MAX_ROWS:
        raise UnreadableFile(f"it has a sheet of more than {MAX_ROWS:,} rows")
    _fill_merged_cells(grid, body)
    sheet = Sheet(grid.name, [], [], outside, {})
    for position in range(len(grid.rows[0])):
        cells = [grid.rows[n][position] for n in body]
        if position not in names and not any(map(as_text, set(cells))):
            continue
        if grid.delimiter and names and position > max(names):
            line = next(n for n, cell in zip(body, cells, strict=True) if as_text(cell)) + 1
            raise UnreadableFile(
                f"its row {line:,} has more cells than the header. Name every column, and put "
                f"quotes around values that contain {grid.delimiter!r}"
            )
        name = _unique(names.get(position) or f"column_{len(sheet.columns) + 1}", sheet.columns)
        column = type_column(cells)
        sheet.columns.append(name)
        sheet.values.append(column.values)
        if column.problem:
            sheet.problems[name] = column.problem
    return sheet


def _fill_merged_cells(grid: Grid, body: list[int]) -> None:
    """Repeat a label in each row that it spans. An amount is not repeated, so it counts once."""
    for (top, column), (bottom, _) in grid.merges if body else ():
        if body[0] <= top < min(bottom, body[-1]) and column < len(grid.rows[top]):
            value = grid.rows[top][column]
            is_first = not any(map(as_text, grid.rows[body[0]][:column]))
            if is_first or not _is_number(value):
                for row in grid.rows[top + 1 : min(bottom, body[-1]) + 1]:
                    row[column] = value


def _unique(name: str, taken: list[str]) -> str:
    used = {each.casefold() for each in taken}
    candidates = (name if n == 1 else f"{name}_{n}" for n in count(1))
    return next(each for each in candidates if each.casefold() not in used)
