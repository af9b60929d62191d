"""Marks a table's personal columns, and masks the rows that a model or a person is shown."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from mapae.config.contract import FieldRule
from mapae.privacy.detectors.field_values import (
    PERSONAL_MEANINGS,
    PLAIN_NUMBER,
    infer_column_meanings,
)
from mapae.privacy.glossary import AMOUNT
from mapae.privacy.known_values import KnownValueIndex
from mapae.privacy.masking import FieldPath
from mapae.privacy.spans import Span, merge_overlapping, replace_spans
from mapae.privacy.vault import Policy, Vault
from mapae.tables.table import Cell, Column, Table, cell_text, cell_to_json
from mapae.values import Json, JsonObject, to_text

SAMPLE_CELLS = 200
"""How many of a column's cells decide whether it is personal."""
ALL_ROWS = 50
"""The model is shown all of a table with up to this many rows, if they fit."""
FIRST_ROWS = 5
MAX_CHARACTERS = 6_000
MAX_PREVIEW_CHARACTERS = 1_200
MAX_LISTED_COLUMNS = 100


def mark_columns(
    policy: Policy,
    table: Table,
    fields: Mapping[str, FieldRule] | None = None,
    paths: Sequence[FieldPath] = (),
) -> Table:
    """Apply a contract's `fields`, and detect the personal columns that are not marked yet.

    `paths` has each column's place in the result that it came from.
    """
    if not fields and all(_is_marked(column) for column in table.columns):
        return table
    vault = Vault(policy, {})
    described = vault.masker(fields).describe(paths or [(name,) for name in table.names])
    samples = [_sample(cells) for cells in table.cells]
    named = [
        meaning if column.meaning is None else column.meaning
        for column, (meaning, _) in zip(table.columns, described, strict=True)
    ]
    meanings = infer_column_meanings(named, samples)
    columns, kept = [], []
    for at, (column, cells) in enumerate(zip(table.columns, table.cells, strict=True)):
        if "drop" in (column.rule, rule := described[at][1]):
            continue
        column = replace(column, meaning=meanings[at], rule=rule or column.rule)
        column = replace(column, personal=_personal_kind(Vault(policy, {}), column, samples[at]))
        if named[at] == AMOUNT and not column.personal and _holds_numbers(column, cells):
            column = replace(column, type="decimal")
            cells = [Decimal(str(cell).replace(",", "")) if cell else None for cell in cells]
        columns.append(column)
        kept.append(cells)
    marked = replace(table, columns=columns, cells=kept)
    return replace(marked, spans={**_names_in_other_cells(marked), **table.spans})


def _is_marked(column: Column) -> bool:
    return column.personal is not None and column.meaning is not None and column.rule != "drop"


def _sample(cells: Sequence[Cell]) -> list[Json]:
    filled = list(filter(None, cells))
    return list(map(cell_to_json, filled[:: len(filled) // SAMPLE_CELLS + 1]))


def _personal_kind(vault: Vault, column: Column, sample: list[Json]) -> str:
    if column.rule == "show":
        return ""
    if column.personal:
        kind = column.personal.upper()
        return kind if kind in vault.policy.kinds else "HIDDEN"
    if column.personal == "" and not column.rule:
        return ""
    masked = vault.masker().mask_column(sample, column.meaning or "", None)
    found = (vault.policy.placeholder.fullmatch(str(cell).strip()) for cell in masked)
    kinds = Counter(match[1] for match in found if match)
    # Text can be masked cell by cell. A column of numbers or dates is masked whole or not at all.
    is_whole = column.type != "text" and column.meaning in PERSONAL_MEANINGS
    if kinds and (is_whole or kinds.total() * 2 > len(sample)):
        return kinds.most_common(1)[0][0]
    return "HIDDEN" if column.rule else ""


def _holds_numbers(column: Column, cells: Sequence[Cell]) -> bool:
    """Return whether a text column holds only numbers, as APIs often send money."""
    texts = map(str, filter(None, cells))
    return column.type == "text" and any(cells) and all(map(PLAIN_NUMBER.fullmatch, texts))


def _names_in_other_cells(table: Table) -> dict[str, list[Span]]:
    """Find the table's own names in its free text, since a query may select that text alone."""
    names, initials, texts = KnownValueIndex(), set[str](), set[str]()
    for column, cells in zip(table.columns, table.cells, strict=True):
        if column.personal == "NAME":
            names.add(distinct := [str(cell) for cell in set(cells) if cell], "NAME")
            initials.update(name[0] for name in distinct)
        elif column.type == "text" and not (column.personal or column.rule):
            texts.update(str(cell) for cell in cells if cell)
    candidates = (text for text in (texts if names else ()) if not initials.isdisjoint(text))
    found = ((text, list(names.find(text))) for text in candidates)
    return {text: merge_overlapping(spans) for text, spans in found if spans}


def mask_cells(vault: Vault, table: Table, column: Column, cells: Sequence[Cell]) -> list[Json]:
    """Return some cells of a marked column as JSON values, with placeholders."""
    values: list[Json] = list(map(cell_to_json, cells)) if column.type == "decimal" else list(cells)
    if column.personal and column.rule != "range":
        texts = {value: to_text(value) for value in values if value not in (None, "")}
        is_text = column.type not in ("integer", "decimal")
        placeholders = vault.hide(list(texts.values()), column.personal, is_text)
        return list(map(dict(zip(texts, placeholders, strict=True)).get, values, values))
    if table.spans and column.type == "text":
        values = [_hide_spans(vault, v, table.spans[v]) if v in table.spans else v for v in values]
    return vault.masker().mask_column(values, column.meaning or "", column.rule)


def _hide_spans(vault: Vault, text: str, spans: Sequence[Span]) -> str:
    hidden = ((span, vault.hide([text[span.start : span.end]], span.kind)[0]) for span in spans)
    return replace_spans(text, hidden)


def mask_columns(vault: Vault, table: Table) -> list[list[Json]]:
    """Mask a marked table. Personal columns go first, so their values are found in other cells."""
    order = sorted(range(len(table.columns)), key=lambda at: not table.columns[at].personal)
    masked = {at: mask_cells(vault, table, table.columns[at], table.cells[at]) for at in order}
    return [masked[at] for at in range(len(order))]


def masked_records(vault: Vault, table: Table) -> list[JsonObject]:
    """Return a marked table's rows as JSON objects, with placeholders."""
    names = [vault.mask(name) for name in table.names]
    rows = zip(*mask_columns(vault, table), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def describe_columns(columns: Sequence[Column]) -> str:
    """List columns as SQL declares them, so that a model copies the quotes that a name needs."""

    def describe(column: Column) -> str:
        name = (
            column.name
            if column.name.isidentifier()
            else '"' + column.name.replace('"', '""') + '"'
        )
        return f"{name} masked" if column.personal else f"{name} {column.type}"

    return ", ".join(map(describe, columns[:MAX_LISTED_COLUMNS]))


def summary(vault: Vault, table: Table, name: str) -> JsonObject:
    """Return what the model reads about a stored table. It is already masked."""
    listed = table.columns[:MAX_LISTED_COLUMNS]
    shown = replace(table, columns=listed, cells=table.cells[:MAX_LISTED_COLUMNS])
    is_short = len(table) <= ALL_ROWS
    room = MAX_CHARACTERS if is_short else MAX_PREVIEW_CHARACTERS
    count, names = 0, sum(len(column.name) + 8 for column in listed)
    for row in shown.slice(0, ALL_ROWS if is_short else FIRST_ROWS).rows():
        room -= names + sum(len(cell_text(cell)) for cell in row)
        if room < 0 and count:
            break
        count += 1
    rows = masked_records(vault, shown.slice(0, count))
    columns = describe_columns([replace(c, name=vault.mask(c.name)) for c in listed])
    described: JsonObject = {"table": name, "row_count": len(table), "columns": columns}
    if len(listed) < len(table.columns):
        described["more_columns"] = len(table.columns) - len(listed)
    if count == len(table):
        return described | {"rows": _shortened(rows, MAX_CHARACTERS)}
    note = f"Only the first rows are shown. To use all of {name}, call query_table."
    return described | {"first_rows": _shortened(rows, 200), "note": note}


def _shortened(rows: list[JsonObject], limit: int) -> list[JsonObject]:
    """Cut long cells after masking, since a cut could leave half of a value undetected."""
    return [
        {k: f"{v[:limit]}…" if isinstance(v, str) and len(v) > limit else v for k, v in row.items()}
        for row in rows
    ]
