"""Find the tables in a text: CSV, Markdown, a database client's output, aligned columns or HTML."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice, repeat
from typing import NamedTuple

from mapae.privacy.detectors.field_values import CODE, FIGURE, PERSONAL, judged, kind_of
from mapae.privacy.detectors.name_shapes import is_name
from mapae.privacy.glossary import AMOUNT, PLAIN, ROLE, SOME_NAME, Glossary
from mapae.privacy.spans import KINDS, regex

PADDING = " \t\r\n\"'\ufeff\u00a0\u3000*`="
LONGEST_HEADING = 8000
MOST_STRAY_LINES = 3
"""Lines in a row that are not the table's, such as a page's footer, before it is over."""
MANY_ROWS = 20
"""So many lines of one shape are a table even with no heading that we know."""

_HTML_ROWS = regex(r"(?i)(?=<tr\b)|(?<=</tr>)")
_HTML_CELL = regex(r"(?i)(<t[dh]\b[^<>]*>(?:\s*<(?!/?t[dhr]\b)[^<>]*>)*)([^<]*)")
_WIDE_CELL = regex(r"\s*+\S++(?: \S++)*+\s*+")
_WORD_CELL = regex(r"\s*+\S++\s*+")
_GROUPED = r"[-₩$]?[1-9]\d{0,2}(?:,\d{3}(?!\d|-))++"
_RULE = regex(r"[\s\-=+|:,;\"─-╿]*+")
_HAS_VALUE = regex(r"[0-9]{3}|\[[A-Z]+_")
_HEADING = regex(r"[\w #()\[\]*/.%·:-]{0,40}")
_SENTENCE = regex(
    r"\[[A-Z]+_\w+\]$|(?:\S+ +){4}|[:.] \w+ |: |[a-z]{4}\.$|(?:니다|[한된있없이]다|[세어해]요|"
    r"줘)\W*$"
)
_NO_WORD_LIST = regex(r"[.,?!:]|[0-9]{3}|[은는을를] ")
_ENDS_A_SENTENCE = regex(r"(?:[다요]\.|[?!]|^)\s*$")
_NO_HEADING = regex(r"[은는을를] (?:\w+ ){2}|[①-⑳「]|\w: |^##")
_OPEN_QUOTE = regex(r'(?:^|[,;\t]) *"(?:[^"]|"")*+\Z')
_IN_DOUBT = {"NAME": ROLE, "SECRET": CODE, "ADDRESS": ""}
"""What a column's meaning comes to in a line that may not be a row."""


class TableLayout(NamedTuple):
    sign: str
    """It joins the cells, which keep their padding and quotes, to give the line back."""
    splits: tuple[Callable[[str], list[str]], ...]
    """The ways to cut a line into cells. The first that gives the right number counts."""


class TextTable:
    def __init__(
        self,
        layout: TableLayout,
        fields: list[str],
        is_certain: bool,
        places: Iterable[int] = (),
        rows: Iterable[list[str]] = (),
    ) -> None:
        self.layout = layout
        self.fields = fields
        """The meaning of each column."""
        self.is_certain = is_certain
        """Otherwise its lines are also read as sentences."""
        self.places, self.rows = list(places), list(rows)
        """Each row's place among the lines, and its cells."""

    @cached_property
    def columns(self) -> list[list[str]]:
        cells, width = list(chain.from_iterable(self.rows)), len(self.fields)
        return [cells[at::width] for at in range(width)]

    @cached_property
    def values(self) -> list[list[str]]:
        """Column by column, without padding."""
        return [list(map(str.strip, cells, repeat(PADDING))) for cells in self.columns]


def _delimited(sign: str) -> TableLayout:
    def cells(also: str) -> Callable[[str], list[str]]:
        mark = re.escape(sign)
        cell = regex(rf'(?:^|{mark})( *+(?:"(?:[^"]|"")*+"{also})?(?:(?!{mark})(?s:.))*+)')
        return lambda line: cell.findall(line) if line[0] != sign else ["", *cell.findall(line[1:])]

    def plain(line: str) -> list[str]:
        return quoted(line) if '"' in line else line.split(sign)

    quoted = cells("")
    return TableLayout(sign, (plain, cells(f"|{_GROUPED}")) if sign == "," else (plain,))


_DELIMITED = {sign: _delimited(sign) for sign in (*"\t|│┃;^,", " / ")}
_ALIGNED = TableLayout(
    "", (lambda line: _WIDE_CELL.findall(line), lambda line: _WORD_CELL.findall(line))
)
_SPACED = TableLayout("", _ALIGNED.splits[::-1])
_HTML = TableLayout("", (lambda line: _HTML_CELL.split(line),))


def find_tables(text: str, glossary: Glossary) -> tuple[list[str], list[TextTable]]:
    """The text's lines, which add up to it, and the tables among them."""
    if "\n" not in text and "\r" not in text and "</t" not in text and "</T" not in text:
        return [text], []
    lines, at = list(_lines(text)), 0
    tables: list[TextTable] = []
    while at < len(lines) - 1:
        if _ENDS_A_SENTENCE.search(lines[at], max(0, len(lines[at]) - 5)):
            at += 1
        elif table := _headed(lines, at, glossary):
            heads, start = table.layout.splits[0](lines[at]), at
            at = _read_rows(table, lines, at + 1, glossary, tables)
            if table.rows and table.is_certain:  # so that no heading is read as another's value
                tables.append(TextTable(table.layout, [""] * len(heads), True, [start], [heads]))
        else:
            at = _read_headless(lines, at, tables)
    for table in tables:
        if len(table.rows) > 1 or table.is_certain:
            table.fields = judged(table.fields, table.values)
        if not table.is_certain and len(table.fields) == 1:
            table.fields = [_IN_DOUBT.get(meaning, meaning) for meaning in table.fields]
    return lines, tables


def _lines(text: str) -> Iterator[str]:
    """A row of HTML is one line, and so is a row of CSV with a line break in quotes."""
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


def _layouts(line: str) -> list[TableLayout]:
    if line[:3].lower() == "<tr":
        return [_HTML]
    layouts = [layout for sign, layout in _DELIMITED.items() if sign in line]
    return [*layouts, _ALIGNED] if "  " in line.strip() else layouts


def _headed(
    lines: list[str], at: int, glossary: Glossary, is_strict: bool = False
) -> TextTable | None:
    """The table that this line is the heading of. If `is_strict`, we must know most of its words"""
    """."""
    line = lines[at]
    if len(line) > LONGEST_HEADING or _NO_HEADING.search(line, 0, 60):
        return None
    may_be_words = len(line) < 120 and not _NO_WORD_LIST.search(line)
    for layout in (*_layouts(line), *([_SPACED] if may_be_words else ())):
        heads = [cell.strip(PADDING) for cell in layout.splits[0](line)]
        heads = ["" if head.startswith("<") else head for head in heads]
        named = list(filter(None, heads))
        if is_strict or layout is _SPACED:
            is_ruled = at + 1 < len(lines) and lines[at + 1].lstrip().startswith("---")
            if not (is_ruled or _are_known(named, glossary)):
                continue
        if layout is _HTML and "<th" in line and "<td" in line:  # labels and their values
            continue
        if not all(map(_HEADING.fullmatch, named)) or any(map(_is_a_value, named)):
            continue
        fields = [glossary.meaning(head) if head else "" for head in heads]
        is_telling = AMOUNT in fields or not PERSONAL.isdisjoint(fields) or fields.count(PLAIN) > 1
        if is_telling and not _is_sideways(layout, named, lines[at + 1 : at + 4], glossary):
            return TextTable(layout, fields, is_certain=len(named) > 1)
    return None


def _are_known(heads: list[str], glossary: Glossary) -> bool:
    unknown = (head for head in heads if not glossary.knows(head))
    return next(islice(unknown, len(heads) // 4, None), None) is None


def _is_a_value(head: str) -> bool:
    is_named = len(head) > 2 and not head.isascii() and " " not in head and is_name(head, SOME_NAME)
    return is_named or sum(map(str.isdigit, head)) > 6 or _SENTENCE.search(head) is not None


def _is_sideways(
    layout: TableLayout, heads: list[str], below: list[str], glossary: Glossary
) -> bool:
    """Each line is a label and its value."""
    if all(map(glossary.knows, heads)):
        return False
    cells = (
        c.strip(PADDING) for line in below for c in layout.splits[0](line) if not _RULE.fullmatch(c)
    )
    first = next((cell for cell in cells if cell and cell[0] != "<"), "")
    meaning = glossary.meaning(first) if len(first) < 40 and not _HAS_VALUE.search(first) else ""
    is_pair = (
        len(heads) == 2
        and glossary.meaning(heads[0]) in PERSONAL
        and not glossary.meaning(heads[1])
    )
    return (meaning in PERSONAL and glossary.knows(first)) or (
        is_pair and meaning in (AMOUNT, PLAIN)
    )


def _read_rows(
    table: TextTable, lines: list[str], start: int, glossary: Glossary, tables: list[TextTable]
) -> int:
    """Adds the table, and one of its own for each ragged row. Gives the line after it."""
    layout, width = table.layout, len(table.fields)
    split, has_value = layout.splits[0], _HAS_VALUE.search
    strays, after_gap, end = 0, False, len(lines)
    for at in range(start, len(lines)):
        line = lines[at]
        if not has_value(line):
            if _RULE.fullmatch(line):
                after_gap = bool(table.rows)
                continue
            if lower := _headed(lines, at, glossary, is_strict=not (after_gap or strays)):
                if not table.rows and len(lower.fields) == width:  # a heading of two rows
                    table.fields = [b or a for a, b in zip(table.fields, lower.fields, strict=True)]
                    continue
                end = at
                break
        cells, is_sure = split(line), not (after_gap or strays or layout is _SPACED)
        if len(cells) != width:
            cells = layout.splits[-1](line)
            # 존 스미스 and an empty cell make as many words as a full row.
            if layout is _ALIGNED and any(map(_misfits, cells, table.fields)):
                cells = []
        if len(cells) == width and (is_sure or _is_row(table, cells)):
            table.places.append(at)
            table.rows.append(cells)
            strays, after_gap = 0, False
        elif ragged := _ragged(table, line, at):
            tables.append(ragged)
        elif (strays := strays + 1) > MOST_STRAY_LINES:
            end = at
            break
    tables += [table] if table.rows else []
    return max(end, start)


def _is_row(table: TextTable, cells: list[str]) -> bool:
    """A sentence under a table may have as many commas or words as a row."""
    return table.layout is _HTML or any(map(_surely_fits, cells, table.fields))


def _ragged(table: TextTable, line: str, at: int) -> TextTable | None:
    """Cells are missing or cut in two. Those before the fault line up left, the others right."""
    fields, best, most = table.fields, None, 0
    for split in table.layout.splits[::-1]:
        cells = split(line)
        if not 1 < len(cells) <= 2 * len(fields) + 2:
            continue
        blanks = [""] * len(cells)
        left, right = (fields + blanks)[: len(cells)], (blanks + fields)[-len(cells) :]
        on_left, on_right = (
            list(map(_surely_fits, cells, left)),
            list(map(_surely_fits, cells, right)),
        )
        fitting = sum(on_right)
        for fault in range(len(cells) + 1):
            if fitting and fitting >= most:
                best, most = (left[:fault] + right[fault:], cells), fitting
            fitting += sum(on_left[fault : fault + 1]) - sum(on_right[fault : fault + 1])
    return TextTable(table.layout, best[0], False, [at], [best[1]]) if best else None


def _surely_fits(cell: str, meaning: str) -> bool:
    return _fits(cell, _IN_DOUBT.get(meaning, meaning))


def _fits(cell: str, meaning: str) -> bool:
    value = cell.strip(PADDING)
    return bool(FIGURE.fullmatch(value) if meaning == AMOUNT else kind_of(value, meaning))


def _misfits(cell: str, meaning: str) -> bool:
    return meaning in (*KINDS, AMOUNT) and not _fits(cell, meaning)


def _read_headless(lines: list[str], start: int, tables: list[TextTable]) -> int:
    """Lines of one shape, which only the looks of their cells can explain."""
    end = start + 1
    for layout in _layouts(lines[start]) if _HAS_VALUE.search(lines[start]) else ():
        rows = [layout.splits[-1 if layout.sign else 0](lines[start])]
        for at in range(start + 1, len(lines)):
            cells = layout.splits[-1 if layout.sign else 0](lines[at])
            if len(cells) != len(rows[0]) or not _HAS_VALUE.search(lines[at]):
                break
            rows.append(cells)
        if len(rows) > 1 and len(rows[0]) > 1:
            end = start + len(rows)
            is_bare = not any(":" in cell or "=" in cell for cell in rows[0] if "<" not in cell)
            is_certain = len(rows) >= MANY_ROWS and is_bare
            tables.append(
                TextTable(layout, [""] * len(rows[0]), is_certain, [*range(start, end)], rows)
            )
            break
    return end
