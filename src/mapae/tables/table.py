"""The `Table` value: typed columns of exact values."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, Self

from mapae.config.contract import FieldRule
from mapae.privacy.spans import Span
from mapae.tools import ToolError
from mapae.values import Json, JsonObject, replace_surrogates

MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000

ColumnType = Literal["text", "integer", "decimal", "boolean", "date", "timestamp", "timestamptz"]
Cell = str | int | Decimal | bool | None
"""Dates and times are ISO 8601 text."""

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?"
_TIME_TYPES: dict[ColumnType, re.Pattern[str]] = {
    "date": re.compile(_DATE),
    "timestamp": re.compile(f"{_DATE}(?:{_TIME})?"),
    "timestamptz": re.compile(rf"{_DATE}{_TIME}(?:Z|[+-]\d\d:\d\d)"),
}


class TableError(ToolError):
    """A table is too large or does not exist, or a query over it failed."""


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType = "text"
    """`Table.from_rows` sets this from the cells."""
    personal: str | None = None
    """The kind of personal data in every cell, such as `ACCOUNT` or `HIDDEN`.

    None means that it is still to be detected. With "", cells are only scanned as other text is.
    """
    meaning: str | None = None
    """What the column's original name means in the glossary. None takes it from `name`."""
    rule: FieldRule | None = None
    """The rule for it in a contract's `fields`."""


@dataclass(frozen=True, repr=False)
class Table:
    """Rows with named columns. A tool may return one, to have it stored and not put in the prompt.

    Build it with `Table.from_rows`.
    """

    columns: Sequence[Column]
    cells: Sequence[Sequence[Cell]]
    """One sequence for each column."""
    trusted: bool = False
    """Whether all of it came from trusted tools. The gate sets this from the tool's contract."""
    spans: Mapping[str, Sequence[Span]] = field(default_factory=dict)
    """Known personal values inside the text of other cells, by that text."""

    @classmethod
    def from_rows(cls, columns: Sequence[str | Column], rows: Iterable[Sequence[Any]]) -> Self:
        """Build a table, inferring each column's type. Raises `TableError` past the limits."""
        check_size(0, len(columns))
        cells: list[list[Any]] = [[] for _ in columns]
        remaining, count = iter(rows), 0
        while batch := list(islice(remaining, 10_000)):
            check_size(count := count + len(batch), len(columns))
            if set(map(len, batch)) != {len(columns)}:
                raise TableError(f"Every row of the table must have {len(columns)} cells.")
            for column, more in zip(cells, zip(*batch, strict=True), strict=True):
                column.extend(more)
        return cls.from_columns(columns, cells)

    @classmethod
    def from_columns(cls, columns: Sequence[str | Column], cells: Sequence[Sequence[Any]]) -> Self:
        """Like `from_rows`, for values that are already grouped by column."""
        check_size(len(cells[0]) if cells else 0, len(columns))
        given = [c if isinstance(c, Column) else Column(str(c)) for c in columns]
        typed = [_with_type(values) for values in cells]
        names = _unique_names(column.name for column in given)
        described = zip(given, names, typed, strict=True)
        return cls(
            [replace(column, name=name, type=type) for column, name, (type, _) in described],
            [values for _, values in typed],
        )

    def __len__(self) -> int:
        return len(self.cells[0]) if self.cells else 0

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def rows(self) -> Iterator[tuple[Cell, ...]]:
        return zip(*self.cells, strict=True)

    def records(self) -> list[JsonObject]:
        """Return the real rows as JSON objects."""
        return [dict(zip(self.names, map(cell_to_json, row), strict=True)) for row in self.rows()]

    def slice(self, start: int, stop: int) -> Self:
        return replace(self, cells=[cells[start:stop] for cells in self.cells])

    def index(self, name: str) -> int:
        return column_index(self.columns, name)


def column_index(columns: Sequence[Column], name: str) -> int:
    """Return a column's position, ignoring case as SQL does."""
    names = [column.name for column in columns]
    for wanted in (name.lower(), name.strip('" ').lower()):
        if wanted in (lowered := list(map(str.lower, names))):
            return lowered.index(wanted)
    raise TableError(f"There is no column {name}. The columns are: {', '.join(names)}.")


def check_size(rows: int, columns: int, cells: int = 0) -> None:
    sizes = ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns"))
    for size, limit, unit in (*sizes, (cells or rows * columns, MAX_CELLS, "cells")):
        if size > limit:
            raise TableError(f"A table holds at most {limit:,} {unit}, and this one has more.")


def cell_to_json(cell: Cell) -> Json:
    """Return a decimal as a number if JSON keeps it exact, and otherwise as text."""
    if not isinstance(cell, Decimal):
        return cell
    if cell == cell.to_integral_value():
        return int(cell)
    return float(cell) if Decimal(repr(float(cell))) == cell else cell_text(cell)


def cell_text(cell: Cell) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    return f"{cell:f}" if isinstance(cell, Decimal) else "" if cell is None else str(cell)


def _unique_names(names: Iterable[str]) -> list[str]:
    unique: dict[str, str] = {}
    for position, given in enumerate(names, 1):
        name = first = " ".join(replace_surrogates(given).replace("\0", "").split())
        name, count = name or f"column_{position}", 1
        while name.lower() in unique:
            name = f"{first or 'column'}_{(count := count + 1)}"
        unique[name.lower()] = name
    return list(unique.values())


def _with_type(values: Sequence[Any]) -> tuple[ColumnType, Sequence[Cell]]:
    """Convert a column's values to cells of one type. A column of mixed types becomes text."""
    types = {type(value) for value in values} - {type(None)}
    if not types <= {str, int, bool}:
        values = list(map(_to_cell, values))
        types = {type(value) for value in values} - {type(None)}
    if types == {bool}:
        return "boolean", values
    if types == {int}:
        return "integer", values
    if types and types <= {int, Decimal}:
        return "decimal", [v if v is None else Decimal(v) for v in values]
    if types != {str}:
        return "text", [v if v is None else cell_text(v) for v in values]
    return _time_type(values) or "text", values


def _time_type(values: Sequence[str | None]) -> ColumnType | None:
    for type, pattern in _TIME_TYPES.items():
        if all(value is None or pattern.fullmatch(value) for value in values):
            try:
                for value in filter(None, set(values)):
                    datetime.fromisoformat(value)
            except ValueError:  # such as 0000-00-00
                return None
            return type
    return None


def _to_cell(value: Any) -> Cell:
    if value is None or type(value) in (str, int, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, float):
        return _from_float(value) if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return value if value.is_finite() else None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    return bytes(value).hex() if isinstance(value, bytes | memoryview) else str(value)


def _from_float(value: float) -> int | Decimal:
    """Read a float as the decimal that was meant: 0.1 + 0.2 is 0.3, as in a spreadsheet."""
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    return Decimal(repr(float(value)) if round(value, 2) == value else f"{value:.15g}")
