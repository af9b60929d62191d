"""Replaces personal values with tokens before a query, and puts them back in its result.

DuckDB never gets a personal value, so no expression, filter or error message can reveal one. Equal
values have equal tokens, which is all that selecting, joining, grouping and counting need.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from mapae.privacy.glossary import AMOUNT
from mapae.privacy.spans import Span, merge_overlapping
from mapae.privacy.vault import Vault
from mapae.tables.masking import mask_cells
from mapae.tables.table import Cell, Column, Table, TableError, cell_text
from mapae.values import Json

# A token is two private-use characters, which no function for case or spaces changes.
_HIGH, _LOW, _BITS = 0x100000, 0x108000, 14
TOKEN = re.compile("[\U00100000-\U00103fff][\U00108000-\U0010bfff]")
_PART = re.compile("[\U00100000-\U0010ffff]")
_FORMATTED_NUMBER = re.compile(r"[0-9][0-9 -]{8,}")
_SCAN_CELLS = 2_000


def _key(cell: Cell) -> str:
    """Return the form in which values are compared. Hyphens in a long number do not count."""
    text = cell_text(cell).strip()
    return text.replace("-", "").replace(" ", "") if _FORMATTED_NUMBER.fullmatch(text) else text


def _sort_key(cell: Cell) -> tuple[int | Decimal, str]:
    return (cell, "") if isinstance(cell, int | Decimal) else (0, cell or "")


class Tokens:
    """The tokens of one query."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        """A copy of the conversation's vault, since scanning adds to it."""
        self._by_key: dict[str, str] = {}
        self._values: dict[str, tuple[Cell, str]] = {}
        """Each token's value and kind."""
        self._personal: list[tuple[Column, dict[Cell, Cell]]] = []
        """Each personal column, with its own cell for each token."""

    def token(self, cell: Cell, kind: str) -> str:
        if (token := self._by_key.get(key := _key(cell))) is None:
            high, low = divmod(len(self._by_key), 1 << _BITS)
            token = self._by_key[key] = chr(_HIGH + high) + chr(_LOW + low)
            self._values[token] = cell, kind
        return token

    def existing(self, cell: Cell) -> str | None:
        return self._by_key.get(_key(cell))

    def for_column(self, column: Column, cells: Sequence[Cell], *, keep_order: bool) -> list[Cell]:
        """Replace every cell of a personal column."""
        distinct = [cell for cell in dict.fromkeys(cells) if cell is not None and cell != ""]
        if keep_order:
            distinct.sort(key=_sort_key)
        kind = column.personal or "HIDDEN"
        tokens: dict[Cell, Cell] = {cell: self.token(self._real(cell), kind) for cell in distinct}
        self._personal.append((column, dict(zip(tokens.values(), tokens, strict=True))))
        return list(map(tokens.get, cells, cells))

    def for_text(self, table: Table, column: Column, cells: Sequence[Cell]) -> list[Cell]:
        """Scan a column of free text, and replace the personal values inside its cells."""
        distinct: list[Cell] = list(filter(None, dict.fromkeys(cells)))
        changed: dict[Cell, Cell] = {}
        for start in range(0, len(distinct), _SCAN_CELLS):
            batch = distinct[start : start + _SCAN_CELLS]
            for cell, masked in zip(
                batch, mask_cells(self._vault, table, column, batch), strict=True
            ):
                if masked != cell:
                    changed[cell] = self.for_placeholders(masked)
        return list(map(changed.get, cells, cells))

    def for_spans(
        self, cells: Sequence[Cell], spans: Mapping[str, Sequence[Span]]
    ) -> Sequence[Cell]:
        """Replace the personal values that the table already knows to be inside its cells."""
        changed: dict[Cell, Cell] = {}
        for text in spans.keys() & cells if spans else ():
            parts, at = [], 0
            for start, end, kind in spans[text]:
                parts += [text[at:start], self.token(text[start:end], kind)]
                at = end
            changed[text] = "".join(parts) + text[at:]
        return list(map(changed.get, cells, cells)) if changed else cells

    def for_matches(self, cells: Sequence[Cell], values: Iterable[str]) -> list[Cell]:
        """Replace the cells that equal a personal value, and `values` wherever they occur."""
        inside = {value: token for value in values if (token := self.existing(value))}
        changed: dict[Cell, Cell] = {None: None}
        for cell in set(cells) - {None}:
            text = self.existing(cell) or cell_text(cell)
            for value, token in inside.items():
                text = text.replace(value, token)
            changed[cell] = text
        return list(map(changed.__getitem__, cells))

    def for_placeholders(self, text: str) -> str:
        def token(match: re.Match[str]) -> str:
            value = self._vault.value_of(match[0])
            return match[0] if value is None else self.token(value, match[1])

        return self._vault.policy.placeholder.sub(token, text)

    def as_placeholders(self, text: str, vault: Vault) -> str:
        """Return an error message with the conversation's placeholders instead of tokens."""

        def placeholder(match: re.Match[str]) -> str:
            value, kind = self._values.get(match[0], ("?", "HIDDEN"))
            return vault.hide([cell_text(value)], kind)[0]

        return _PART.sub("", TOKEN.sub(placeholder, text))

    def restore(self, result: Table, sources: Iterable[Table]) -> Table:
        """Return the result with real values, and with each personal one marked."""
        plain = [pair for t in sources for pair in zip(t.columns, t.cells, strict=True)]
        columns, cells, spans = [], [], dict[str, Sequence[Span]]()
        for column, values in zip(result.columns, result.cells, strict=True):
            distinct = set(values) - {None, ""}
            if origin := self._personal_origin(column, distinct):
                column = replace(origin[0], name=column.name)
                values = list(map(origin[1].get, values, values))
            else:
                if column.type == "text":
                    real = self._restore_texts(distinct, spans)
                    values = list(map(real.get, values, values)) if real else values
                column = _with_origin(column, set(values) - {None, ""}, plain)
            columns.append(column)
            cells.append(values)
        names = [TOKEN.sub("?", name) for name in result.names]
        columns = [replace(column, name=name) for column, name in zip(columns, names, strict=True)]
        return Table(columns, cells, spans=spans)

    def _real(self, cell: Cell) -> Cell:
        """A cell from another Mapae is a placeholder already."""
        return (isinstance(cell, str) and self._vault.value_of(cell)) or cell

    def _personal_origin(
        self, column: Column, distinct: set[Cell]
    ) -> tuple[Column, dict[Cell, Cell]] | None:
        by_name = sorted(self._personal, key=lambda origin: origin[0].name != column.name)
        return next((one for one in by_name if distinct and distinct <= one[1].keys()), None)

    def _restore_texts(
        self, texts: set[Json], spans: dict[str, Sequence[Span]]
    ) -> dict[Cell, Cell]:
        """Return the real text of each text with tokens, and add its personal values to `spans`."""
        real: dict[Cell, Cell] = {}
        for text in filter(_PART.search, texts):
            restored, found, at = "", [], 0
            for match in TOKEN.finditer(text):
                if match[0] in self._values:
                    value, kind = self._values[match[0]]
                    restored += text[at : match.start()]
                    start, restored, at = len(restored), restored + cell_text(value), match.end()
                    found.append(Span(start, len(restored), kind))
            real[text] = restored = restored + text[at:]
            if _PART.search(restored):
                raise TableError("The query cuts through a masked value. Select whole cells.")
            spans[restored] = merge_overlapping([*spans.get(restored, ()), *found])
        return real


def _with_origin(
    column: Column, distinct: set[Cell], sources: list[tuple[Column, Sequence[Cell]]]
) -> Column:
    """Mark a result's column as the stored one that has all its values, whatever its new name."""
    sample = next(iter(distinct), None)
    for source, cells in sorted(sources, key=lambda source: source[0].name != column.name):
        is_candidate = distinct and source.type == column.type and not source.personal
        if is_candidate and sample in cells and not distinct.difference(cells):
            return replace(source, name=column.name)
    is_number = column.type in ("integer", "decimal")
    return replace(column, personal="", meaning=AMOUNT if is_number else "")
