"""Finds a table's header below any title, and joins a header of several rows into one."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

from mapae.knowledge.readers.sheets.cells import as_text, parse
from mapae.knowledge.readers.sheets.grids import Grid

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20
MAX_HEADER_ROWS = 4

_CAPTION = re.compile(r"[(\[]?\s*(단위|unit)\s*[:：].*|[^:：]{1,20}\s*[:：](\s.*)?", re.IGNORECASE)


class Header(NamedTuple):
    start: int
    end: int
    """Where the data starts. Both count filled rows, and are equal if there is no header."""
    names: dict[int, str]


def filled_cells(row: Sequence[Any]) -> dict[int, str]:
    return {n: text for n, cell in enumerate(row) if (text := " ".join(as_text(cell).split()))}


def has_only_labels(row: Sequence[Any]) -> bool:
    return all(isinstance(parse(cell), str | None) for cell in row)


class HeaderFinder:
    def __init__(self, grid: Grid, numbers: Sequence[int]) -> None:
        """`numbers` are the positions of the table's filled rows in the grid."""
        self._numbers = numbers[:SAMPLE_ROWS]
        self._rows = [grid.rows[number] for number in self._numbers]
        self._cells = [filled_cells(row) for row in self._rows]
        self._merges = dict(grid.merges)
        widths = Counter(len(cells) for cells in self._cells if len(cells) > 1)
        is_list = widths.total() * 4 < len(self._rows) and len(self._rows) > MAX_TITLE_ROWS
        self._width = 1 if is_list else max(widths, key=lambda n: (widths[n], n), default=1)

    def find(self) -> Header:
        start = end = self._main_row()
        if self._is_data(start):
            return Header(start, start, {})
        while start and end - start < MAX_HEADER_ROWS - 1 and self._is_stacked(start - 1):
            start -= 1
        while end - start < MAX_HEADER_ROWS - 1 and self._is_stacked(end):
            end += 1
        names, lowest = self._names(start, end + 1), self._cells[end]
        if len(set(lowest.values())) == len(names):  # the rows above only group these names
            return Header(end, end + 1, lowest)
        return Header(start, end + 1, names)

    def _main_row(self) -> int:
        """Return the first wide row, unless it is a caption above a fuller row of labels."""
        rows = range(min(len(self._rows), MAX_TITLE_ROWS))
        if self._width == 1:
            apart = [n for n in rows[1:3] if self._numbers[n] > self._numbers[n - 1] + 1]
            return apart[0] if apart and has_only_labels(self._rows[apart[0]]) else 0
        first = next((n for n in rows if len(self._cells[n]) * 2 > self._width), 0)
        is_caption = any(map(_CAPTION.fullmatch, self._cells[first].values()))
        for later in rows[first + 1 :]:
            count = len(self._cells[later])
            if count < self._width:
                continue
            if not self._is_heading(later):
                break
            after_gap = self._numbers[later] > self._numbers[later - 1] + 1
            above_data = later + 1 < len(self._rows) and not has_only_labels(self._rows[later + 1])
            is_fuller = count > len(self._cells[first])
            if is_caption or (is_fuller and (after_gap or above_data)):
                return later
            if not self._is_heading(first) and after_gap and above_data:
                return later
            break
        return first

    def _is_heading(self, n: int) -> bool:
        """Return whether a row has only labels, or labels and several years or dates in order."""
        values = [v for v in map(parse, self._rows[n]) if not isinstance(v, str | None)]
        years = [v for v in values if isinstance(v, int) and 1900 < v < 2100]
        periods = years or [v.toordinal() for v in values if isinstance(v, date)]
        is_series = len(values) == len(periods) > 1 and periods == sorted(set(periods))
        if is_series and not years and n + 1 < len(self._rows):
            return not any(isinstance(parse(cell), date) for cell in self._rows[n + 1])
        return not values or is_series

    def _is_data(self, n: int) -> bool:
        """Return whether a row has a number or date wherever the next row has one."""
        if self._is_heading(n) or n + 1 == len(self._rows):
            return False
        pairs = zip(map(parse, self._rows[n]), map(parse, self._rows[n + 1]), strict=True)
        typed = [(a, b) for a, b in pairs if not isinstance(b, str | None)]
        numbers = [a for a, _ in typed]
        is_numbered = len(numbers) > 2 and numbers == list(range(1, len(numbers) + 1))
        return bool(typed) and not is_numbered and not any(isinstance(a, str) for a in numbers)

    def _is_stacked(self, n: int) -> bool:
        """Return whether a row and the next one are both part of one header."""
        if n + 1 >= len(self._rows) or self._numbers[n + 1] != self._numbers[n] + 1:
            return False
        upper = {c: text for c, text in self._cells[n].items() if not _CAPTION.fullmatch(text)}
        lower, number = self._cells[n + 1], self._numbers[n]
        if not (upper and self._is_heading(n) and self._is_heading(n + 1)):
            return False
        ends = [self._merges[number, c] for c in upper if (number, c) in self._merges]
        if len(upper) == 1 and (not ends or min(upper) <= min(lower)):
            return False  # a title
        if ends:
            return bool(lower.keys() - upper.keys()) or any(row > number for row, _ in ends)
        # Saved as CSV, a merged header leaves gaps in each row that the other row fills.
        repeats = len(set(lower.values())) < len(lower)
        has_values = any(not has_only_labels(row) for row in self._rows[n + 2 : n + 6])
        fills_gaps = bool(lower.keys() - upper.keys())
        return has_values and fills_gaps and (repeats or bool(upper.keys() - lower.keys()))

    def _names(self, start: int, end: int) -> dict[int, str]:
        parts: dict[int, list[str]] = {}
        for n in range(start, end):
            cells = dict(self._cells[n])
            below = {column for lower in self._cells[n + 1 : end] for column in lower}
            for column, text in self._cells[n].items():
                merge = self._merges.get((self._numbers[n], column))
                last = merge[1] if merge else column
                if not self._merges and column in below:
                    while last + 1 in below and last + 1 not in self._cells[n]:
                        last += 1
                cells |= {c: text for c in below if column < c <= last}
            for column, text in cells.items():
                parts.setdefault(column, []).append(text)
        return {column: " ".join(dict.fromkeys(texts)) for column, texts in parts.items()}
