"""Draws a table as a bar or line chart in SVG."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from html import escape
from unicodedata import east_asian_width

from mapae.tables.store import TableInfo
from mapae.tables.table import Cell, Column, TableError, cell_text, column_index

MAX_POINTS = {"bar": 60, "line": 2_000}
COLOURS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea")

_WIDTH, _TOP, _ROW, _LINE_HEIGHT, _CHARACTER = 720, 44, 16, 280, 6.6
_NOT_XML = re.compile("[\0-\x1f\ufffe\uffff]")

Series = tuple[str, Sequence[Cell]]


def chart_columns(
    info: TableInfo, kind: str, x: str | None, y: str | None
) -> tuple[int, list[int]]:
    """Return the positions of the labels and the numbers: by default the first, and the rest."""
    if not 0 < info.row_count <= MAX_POINTS[kind]:
        raise TableError(
            f"A {kind} chart takes 1 to {MAX_POINTS[kind]:,} rows, and {info.name} has "
            f"{info.row_count:,}. Group it with query_table first."
        )
    columns = info.columns
    labels = column_index(columns, x) if x else 0
    others = [at for at, column in enumerate(columns) if at != labels and _is_number(column)]
    numbers = [column_index(columns, y)] if y else others[: len(COLOURS)]
    if not numbers or not _is_number(columns[numbers[0]]):
        names = ", ".join(column.name for column in columns if _is_number(column)) or "none"
        raise TableError(f"y must be a column of numbers. Those of {info.name} are: {names}.")
    return labels, numbers


def _is_number(column: Column) -> bool:
    return column.type in ("integer", "decimal") and not column.personal


def draw_chart(
    kind: str, title: str, labels: Column, cells: Sequence[Cell], series: list[Series]
) -> bytes:
    """Draw the chart. `cells` are the labels as their reader may see them."""
    numbers = [float(value) for _, values in series for value in values if value is not None]
    ticks = _ticks(min([0, *numbers]), max([0, *numbers]))
    texts = [cell_text(cell).removesuffix(" 00:00:00") for cell in cells]
    if kind == "bar":
        height = _TOP + len(texts) * (_ROW * len(series) + 8) + 12
        shapes = _bars(texts, series, ticks)
    else:
        height = _TOP + _LINE_HEIGHT + 36
        shapes = _lines(texts, _positions(labels, cells), series, ticks)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" height="{height}" role="img" font-family="sans-serif" font-size="12" '
        f'fill="#1f2937"><title>{_escaped(title)}</title>'
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>'
        f"{''.join([*_legend(series), *shapes])}</svg>"
    ).encode()


def _ticks(low: float, high: float) -> list[Decimal]:
    """Return about five round numbers that cover the range."""
    rough = (high - low) / 5 or 1
    power = Decimal(10) ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    first, last = math.floor(low / float(step)), math.ceil(high / float(step))
    return [step * n for n in range(first, max(last, first + 1) + 1)]


def _scale(value: Cell, ticks: list[Decimal], start: float, end: float) -> float:
    return start + (end - start) * (float(value or 0) - float(ticks[0])) / float(
        ticks[-1] - ticks[0]
    )


def _legend(series: list[Series]) -> Iterator[str]:
    x = 16.0
    for (name, _), colour in zip(series, COLOURS, strict=False):
        yield f'<rect x="{x}" y="14" width="10" height="10" fill="{colour}"/>'
        yield _text(x + 15, 23, name := _shortened(name))
        x += _text_width(name) + 32


def _bars(labels: list[str], series: list[Series], ticks: list[Decimal]) -> Iterator[str]:
    """Bars are horizontal, so that long labels stay readable."""
    labels = list(map(_shortened, labels))
    widest = max(_text_width(_number(value)) for _, values in series for value in values)
    left, right = max(map(_text_width, labels)) + 24, _WIDTH - widest - 20
    zero, step = _scale(0, ticks, left, right), _ROW * len(series) + 8
    for row, label in enumerate(labels):
        top = _TOP + row * step
        yield _text(left - 8, top + step / 2, label, "end")
        for number, ((_, values), colour) in enumerate(zip(series, COLOURS, strict=False)):
            end, y = _scale(values[row], ticks, left, right), top + number * _ROW
            size = f'width="{abs(end - zero):.1f}" height="{_ROW - 2}"'
            yield f'<rect x="{min(zero, end):.1f}" y="{y}" {size} fill="{colour}"/>'
            yield _text(max(zero, end) + 5, y + 11, _number(values[row]))
    yield f'<path d="M{zero:.1f} {_TOP - 4}v{len(labels) * step}" stroke="#6b7280"/>'


def _positions(column: Column, cells: Sequence[Cell]) -> list[float]:
    """Place numbers and times by their value, and other labels evenly in the table's order."""
    if not column.personal and None not in cells:
        if all(isinstance(cell, int | Decimal) for cell in cells):
            return [float(cell or 0) for cell in cells]
        if column.type in ("date", "timestamp", "timestamptz"):
            return [datetime.fromisoformat(str(cell)).timestamp() for cell in cells]
    return list(range(len(cells)))


def _lines(
    labels: list[str], positions: list[float], series: list[Series], ticks: list[Decimal]
) -> Iterator[str]:
    labels = list(map(_shortened, labels))
    label_width = max(map(_text_width, labels)) + 12
    left = max(label_width / 2, *(_text_width(_number(tick)) + 20 for tick in ticks))
    right, bottom = _WIDTH - label_width / 2 - 8, _TOP + _LINE_HEIGHT
    for tick in ticks:
        y = _scale(tick, ticks, bottom, _TOP)
        yield f'<path d="M{left:.1f} {y:.1f}H{right:.1f}" stroke="#e5e7eb"/>'
        yield _text(left - 8, y + 4, _number(tick), "end")
    first, span = min(positions), max(positions) - min(positions) or 1
    points = sorted(
        (left + (right - left) * (p - first) / span, n) for n, p in enumerate(positions)
    )
    free = 0.0
    for x, row in points:
        if x >= free:
            yield _text(x, bottom + 20, labels[row], "middle")
            free = x + label_width
    for (_, values), colour in zip(series, COLOURS, strict=False):
        filled = [(x, values[row]) for x, row in points if values[row] is not None]
        spots = [(x, _scale(value, ticks, bottom, _TOP)) for x, value in filled]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in spots)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for x, y in spots if len(spots) <= MAX_POINTS["bar"] else ():
            yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>'


def _number(value: Cell) -> str:
    return "" if value is None else f"{Decimal(f'{Decimal(value):.4f}').normalize():,f}"


def _shortened(text: str) -> str:
    return text if len(text) <= 20 else f"{text[:19]}…"


def _text_width(text: str) -> float:
    return _CHARACTER * sum(2 if east_asian_width(char) in "WF" else 1 for char in text)


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    return escape(_NOT_XML.sub(" ", text))
