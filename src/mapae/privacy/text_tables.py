"""Finds tables in text: CSV, Markdown, database client output, aligned columns and HTML."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice, repeat
from typing import NamedTuple

from mapae.privacy.detectors.field_values import (
    CODE,
    PERSONAL_MEANINGS,
    PLAIN_NUMBER,
    infer_column_meanings,
    kind_of,
)
from mapae.privacy.detectors.name_shapes import is_name
from mapae.privacy.glossary import AMOUNT, NON_PERSONAL, ROLE, UNKNOWN_NAME, Glossary
from mapae.privacy.spans import KINDS, lazy_regex

PADDING = " \t\r\n\"'\ufeff\u00a0\u3000*`="
MAX_HEADER_LENGTH = 8000
MAX_STRAY_LINES = 3
"""A table ends after more than this many consecutive other lines, such as a page footer."""
MIN_HEADERLESS_ROWS = 20
"""This many lines of the same shape count as a table even without a known header."""

_HTML_ROWS = lazy_regex(r"(?i)(?=<tr\b)|(?<=</tr>)")
_HTML_CELL = lazy_regex(r"(?i)(<t[dh]\b[^<>]*>(?:\s*<(?!/?t[dhr]\b)[^<>]*>)*)([^<]*)")
_WIDE_CELL = lazy_regex(r"\ufeff?\s*+\S++(?: \S++)*+\s*+")
_WORD_CELL = lazy_regex(r"\ufeff?\s*+\S++\s*+")
_NUMBER_WITH_COMMAS = r"[-₩$]?[1-9]\d{0,2}(?:,\d{3}(?!\d|-))++"
_HORIZONTAL_RULE = lazy_regex(r"[\s\-=+|:,;\"─-╿]*+")
_HAS_VALUE = lazy_regex(r"[0-9]{3}|\[[A-Z]+_")
_HEADER_CELL = lazy_regex(r"[\w #()\[\]*/.%·:-]{0,40}")
_SENTENCE = lazy_regex(
    r"\[[A-Z]+_\w+\]$|(?:\S+ +){4}|[:.] \w+ |: |[a-z]{4}\.$|(?:니다|[한된있없이]다|[세어해]요|"
    r"줘)\W*$"
)
_NOT_A_WORD_LIST = lazy_regex(r"[.,?!:]|[0-9]{3}|[은는을를] ")
_ENDS_A_SENTENCE = lazy_regex(r"(?:[다요]\.|[?!]|^)\s*$")
_NOT_A_HEADER = lazy_regex(r"[은는을를] (?:\w+ ){2}|[①-⑳「]|\w: |^##")
_OPEN_QUOTE = lazy_regex(r'(?:^|[,;\t]) *"(?:[^"]|"")*+\Z')
_WEAKER_MEANING = {"NAME": ROLE, "SECRET": CODE, "ADDRESS": ""}
"""The weaker meaning that a column has in a line that may not be a row."""


class TableLayout(NamedTuple):
    delimiter: str
    """Cells keep their padding and quotes, so joining them with this restores the line."""
    splits: tuple[Callable[[str], list[str]], ...]
    """Functions that split a line into cells. The first to give the right number is used."""


class TextTable:
    def __init__(
        self,
        layout: TableLayout,
        fields: list[str],
        is_certain: bool,
        line_numbers: Iterable[int] = (),
        rows: Iterable[list[str]] = (),
    ) -> None:
        self.layout = layout
        self.fields = fields
        """The meaning of each column."""
        self.is_certain = is_certain
        """If False, the lines are also scanned as prose."""
        self.line_numbers, self.rows = list(line_numbers), list(rows)
        """The line number and the cells of each row."""

    @cached_property
    def columns(self) -> list[list[str]]:
        cells, width = list(chain.from_iterable(self.rows)), len(self.fields)
        return [cells[at::width] for at in range(width)]

    @cached_property
    def values(self) -> list[list[str]]:
        """The cells of each column, without padding."""
        return [list(map(str.strip, cells, repeat(PADDING))) for cells in self.columns]


def _delimited_layout(delimiter: str) -> TableLayout:
    def cells(extra_pattern: str) -> Callable[[str], list[str]]:
        escaped = re.escape(delimiter)
        cell = lazy_regex(
            rf'(?:^|{escaped})( *+(?:"(?:[^"]|"")*+"{extra_pattern})?(?:(?!{escaped})(?s:.))*+)'
        )
        return lambda line: (
            cell.findall(line) if line[0] != delimiter else ["", *cell.findall(line[1:])]
        )

    def plain(line: str) -> list[str]:
        return quoted(line) if '"' in line else line.split(delimiter)

    quoted = cells("")
    return TableLayout(
        delimiter, (plain, cells(f"|{_NUMBER_WITH_COMMAS}")) if delimiter == "," else (plain,)
    )


def _spaced_cells(cell: re.Pattern[str]) -> Callable[[str], list[str]]:
    # In a blank line, the search would start again at every space.
    return lambda line: [] if line.isspace() else cell.findall(line)


_DELIMITED = {delimiter: _delimited_layout(delimiter) for delimiter in (*"\t|│┃;^,", " / ")}
_ALIGNED = TableLayout("", (_spaced_cells(_WIDE_CELL), _spaced_cells(_WORD_CELL)))
_SPACED = TableLayout("", _ALIGNED.splits[::-1])
_HTML = TableLayout("", (lambda line: _HTML_CELL.split(line),))


def find_tables(text: str, glossary: Glossary) -> tuple[list[str], list[TextTable]]:
    """Return the lines of the text, which join to give it back, and the tables among them."""
    if "\n" not in text and "\r" not in text and "</t" not in text and "</T" not in text:
        return [text], []
    lines, at = list(_split_lines(text)), 0
    tables: list[TextTable] = []
    while at < len(lines) - 1:
        if _ENDS_A_SENTENCE.search(lines[at], max(0, len(lines[at]) - 5)):
            at += 1
        elif table := _parse_header(lines, at, glossary):
            headers, start = table.layout.splits[0](lines[at]), at
            at = _read_rows(table, lines, at + 1, glossary, tables)
            if table.rows and table.is_certain:  # so that no header is read as a labelled value
                tables.append(
                    TextTable(table.layout, [""] * len(headers), True, [start], [headers])
                )
        else:
            at = _read_headerless(lines, at, tables)
    for table in tables:
        if len(table.rows) > 1 or table.is_certain:
            table.fields = infer_column_meanings(table.fields, table.values)
        if not table.is_certain and len(table.fields) == 1:
            table.fields = [_WEAKER_MEANING.get(meaning, meaning) for meaning in table.fields]
    return lines, tables


def _split_lines(text: str) -> Iterator[str]:
    """Split text into lines. An HTML row is one line, as is a CSV row with a quoted line break."""
    for part in _HTML_ROWS.split(text) if "<tr" in text or "<TR" in text else [text]:
        if part[:3].lower() == "<tr":
            yield part
            continue
        lines, done = part.splitlines(keepends=True), 0
        for at, line in enumerate(lines) if '"' in part else ():
            if at >= done and line.count('"') % 2 and _OPEN_QUOTE.search(line):
                ends = (
                    n for n in range(at + 1, min(at + 30, len(lines))) if lines[n].count('"') % 2
                )
                end = next(ends, at) + 1
                yield from (*lines[done:at], "".join(lines[at:end]))
                done = end
        yield from lines[done:]


def _candidate_layouts(line: str) -> list[TableLayout]:
    if line[:3].lower() == "<tr":
        return [_HTML]
    layouts = [layout for delimiter, layout in _DELIMITED.items() if delimiter in line]
    return [*layouts, _ALIGNED] if "  " in line.strip() else layouts


def _parse_header(
    lines: list[str], at: int, glossary: Glossary, is_strict: bool = False
) -> TextTable | None:
    """Return an empty table if line `at` is a header.

    With `is_strict`, most words must be known.
    """
    line = lines[at]
    if len(line) > MAX_HEADER_LENGTH or _NOT_A_HEADER.search(line, 0, 60):
        return None
    may_be_words = len(line) < 120 and not _NOT_A_WORD_LIST.search(line)
    for layout in (*_candidate_layouts(line), *([_SPACED] if may_be_words else ())):
        headers = [cell.strip(PADDING) for cell in layout.splits[0](line)]
        headers = ["" if header.startswith("<") else header for header in headers]
        named = list(filter(None, headers))
        if is_strict or layout is _SPACED:
            is_ruled = at + 1 < len(lines) and lines[at + 1].lstrip().startswith("---")
            if not (is_ruled or _are_known(named, glossary)):
                continue
        if layout is _HTML and "<th" in line and "<td" in line:  # labels and their values
            continue
        if not all(map(_HEADER_CELL.fullmatch, named)) or any(map(_is_a_value, named)):
            continue
        fields = [glossary.meaning(header) if header else "" for header in headers]
        is_informative = (
            AMOUNT in fields
            or not PERSONAL_MEANINGS.isdisjoint(fields)
            or fields.count(NON_PERSONAL) > 1
        )
        if is_informative and not _is_transposed(layout, named, lines[at + 1 : at + 4], glossary):
            return TextTable(layout, fields, is_certain=len(named) > 1)
    return None


def _are_known(headers: list[str], glossary: Glossary) -> bool:
    unknown = (header for header in headers if not glossary.knows(header))
    return next(islice(unknown, len(headers) // 4, None), None) is None


def _is_a_value(header: str) -> bool:
    is_named = (
        len(header) > 2
        and not header.isascii()
        and " " not in header
        and is_name(header, UNKNOWN_NAME)
    )
    return is_named or sum(map(str.isdigit, header)) > 6 or _SENTENCE.search(header) is not None


def _is_transposed(
    layout: TableLayout, headers: list[str], below: list[str], glossary: Glossary
) -> bool:
    """Return whether each line is a label and its value, so that the first line is not a header."""
    if all(map(glossary.knows, headers)):
        return False
    cells = (
        c.strip(PADDING)
        for line in below
        for c in layout.splits[0](line)
        if not _HORIZONTAL_RULE.fullmatch(c)
    )
    first = next((cell for cell in cells if cell and cell[0] != "<"), "")
    meaning = glossary.meaning(first) if len(first) < 40 and not _HAS_VALUE.search(first) else ""
    is_pair = (
        len(headers) == 2
        and glossary.meaning(headers[0]) in PERSONAL_MEANINGS
        and not glossary.meaning(headers[1])
    )
    return (meaning in PERSONAL_MEANINGS and glossary.knows(first)) or (
        is_pair and meaning in (AMOUNT, NON_PERSONAL)
    )


def _read_rows(
    table: TextTable, lines: list[str], start: int, glossary: Glossary, tables: list[TextTable]
) -> int:
    """Read a table's rows into `tables`, and return the number of the line after it.

    Each row with the wrong number of cells is added as a table of its own.
    """
    layout, width = table.layout, len(table.fields)
    split, has_value = layout.splits[0], _HAS_VALUE.search
    strays, after_gap, end = 0, False, len(lines)
    for at in range(start, len(lines)):
        line = lines[at]
        if not has_value(line):
            if _HORIZONTAL_RULE.fullmatch(line):
                after_gap = bool(table.rows)
                continue
            if next_header := _parse_header(
                lines, at, glossary, is_strict=not (after_gap or strays)
            ):
                is_alike = next_header.layout.delimiter == layout.delimiter
                if not table.rows and is_alike and len(next_header.fields) == width:  # a second row
                    table.fields = [
                        b or a for a, b in zip(table.fields, next_header.fields, strict=True)
                    ]
                    continue
                end = at
                break
        cells, is_sure = split(line), not (after_gap or strays or layout is _SPACED)
        if len(cells) != width:
            cells = layout.splits[-1](line)
            # A two-word name and an empty cell give as many words as a full row.
            if layout is _ALIGNED and any(map(_contradicts, cells, table.fields)):
                cells = []
        if len(cells) == width and (is_sure or _is_row(table, cells)):
            table.line_numbers.append(at)
            table.rows.append(cells)
            strays, after_gap = 0, False
        elif ragged := _parse_ragged_row(table, line, at):
            tables.append(ragged)
        elif (strays := strays + 1) > MAX_STRAY_LINES:
            end = at
            break
    tables += [table] if table.rows else []
    return max(end, start)


def _is_row(table: TextTable, cells: list[str]) -> bool:
    """Check the cells' contents, since a sentence can have as many commas or words as a row."""
    return table.layout is _HTML or any(map(_clearly_matches, cells, table.fields))


def _parse_ragged_row(table: TextTable, line: str, at: int) -> TextTable | None:
    """Return a one-row table for a line with missing or split cells.

    The cells before the defect are aligned with the first columns, and the rest with the last.
    """
    fields, best, best_count = table.fields, None, 0
    for split in table.layout.splits[::-1]:
        cells = split(line)
        if not 1 < len(cells) <= 2 * len(fields) + 2:
            continue
        blanks = [""] * len(cells)
        left, right = (fields + blanks)[: len(cells)], (blanks + fields)[-len(cells) :]
        on_left, on_right = (
            list(map(_clearly_matches, cells, left)),
            list(map(_clearly_matches, cells, right)),
        )
        match_count = sum(on_right)
        for defect in range(len(cells) + 1):
            if match_count and match_count >= best_count:
                best, best_count = (left[:defect] + right[defect:], cells), match_count
            match_count += sum(on_left[defect : defect + 1]) - sum(on_right[defect : defect + 1])
    return TextTable(table.layout, best[0], False, [at], [best[1]]) if best else None


def _clearly_matches(cell: str, meaning: str) -> bool:
    return _matches(cell, _WEAKER_MEANING.get(meaning, meaning))


def _matches(cell: str, meaning: str) -> bool:
    value = cell.strip(PADDING)
    return bool(PLAIN_NUMBER.fullmatch(value) if meaning == AMOUNT else kind_of(value, meaning))


def _contradicts(cell: str, meaning: str) -> bool:
    return meaning in (*KINDS, AMOUNT) and not _matches(cell, meaning)


def _read_headerless(lines: list[str], start: int, tables: list[TextTable]) -> int:
    """Read lines of the same shape as a table without a header. Return the next line's number."""
    end = start + 1
    for layout in _candidate_layouts(lines[start]) if _HAS_VALUE.search(lines[start]) else ():
        rows = [layout.splits[-1 if layout.delimiter else 0](lines[start])]
        if len(rows[0]) < 2:
            continue
        for at in range(start + 1, len(lines)):
            cells = layout.splits[-1 if layout.delimiter else 0](lines[at])
            if len(cells) != len(rows[0]) or not _HAS_VALUE.search(lines[at]):
                break
            rows.append(cells)
        if len(rows) > 1:
            end = start + len(rows)
            is_bare = not any(":" in cell or "=" in cell for cell in rows[0] if "<" not in cell)
            is_certain = len(rows) >= MIN_HEADERLESS_ROWS and is_bare
            tables.append(
                TextTable(layout, [""] * len(rows[0]), is_certain, [*range(start, end)], rows)
            )
            break
    return end
