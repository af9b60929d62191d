"""Finds the long lists of rows in a tool's result, and turns them into tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from mapae.config.contract import Contract
from mapae.json_paths import select_fields, with_value
from mapae.privacy.json_shapes import column_headers, is_table, label_of
from mapae.privacy.masking import FieldPath
from mapae.privacy.vault import Policy
from mapae.tables.masking import ALL_ROWS, mark_columns
from mapae.tables.table import Table, check_size
from mapae.values import Json

MAX_DEPTH = 4
"""How deep in a result its rows may be, and how deep a row's own objects are flattened."""
MAX_SPARSE_COLUMNS = 100


def find_rows(
    value: Json, *, lists: bool, path: FieldPath = ()
) -> Iterator[tuple[FieldPath, Json, Json]]:
    """Yield the path of each `Table`, its rows, and any column names listed beside them.

    With `lists`, also yield each long list.
    """
    if isinstance(value, Table) or (lists and _is_long(value)):
        yield path, value, None
    elif isinstance(value, dict) and len(path) < MAX_DEPTH:
        for key, item in value.items():
            if lists and _is_long(item):
                yield (*path, key), item, column_headers(value)
            elif isinstance(item, dict | Table):
                yield from find_rows(item, lists=lists, path=(*path, key))


def _is_long(value: Json) -> bool:
    return isinstance(value, list) and len(value) > ALL_ROWS and isinstance(value[0], dict | list)


def with_records(value: Json) -> Json:
    """Return a result with the real rows in place of each `Table`."""
    for path, table, _ in find_rows(value, lists=False):
        value = with_value(value, path, table.records())
    return value


def extract_tables(
    policy: Policy, value: Json, contract: Contract, *, lists: bool
) -> tuple[Json, dict[FieldPath, Table]]:
    """Return the result with empty lists in place of its rows, and the marked tables by path."""
    tables = {}
    paths: list[FieldPath]
    for path, rows, headers in find_rows(value, lists=lists):
        if isinstance(rows, Table):
            table, paths = rows, [(name,) for name in rows.names]
        elif is_table(headers, rows):
            table, paths = Table.from_rows(headers, rows), [(name,) for name in headers]
        elif columns := _flatten(rows, has_rules=bool(contract.fields or contract.result)):
            paths = list(columns)
            table = Table.from_columns(list(map("_".join, paths)), list(columns.values()))
        else:
            continue
        paths = [(*path, *own) for own in paths]
        if contract.result:
            table = _only_listed(table, paths, contract.result)
        table = mark_columns(policy, table, contract.fields, paths)
        if table.columns:
            tables[path] = table
        value = with_value(value, path, [])
    return value, tables


def _only_listed(table: Table, paths: Sequence[FieldPath], listed: Sequence[str]) -> Table:
    """Mark the columns that a contract's `result` leaves out, so that they are dropped."""
    alone = (with_value({}, path, 1) for path in paths)
    columns = [
        column if select_fields(record, listed) == record else replace(column, rule="drop")
        for column, record in zip(table.columns, alone, strict=True)
    ]
    return replace(table, columns=columns)


def _flatten(
    rows: Sequence[Json], *, has_rules: bool, depth: int = 0
) -> dict[FieldPath, list[Json]] | None:
    """Return the cells of each field, or None if the rows are not alike enough to be a table."""
    if set(map(type, rows)) != {dict}:
        return None
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    is_sparse = len(keys) > max(MAX_SPARSE_COLUMNS, 2 * max(map(len, rows)))
    # In {"key": "accountNo", "value": ...}, each row needs its own label to be masked.
    if is_sparse or not all(isinstance(key, str) for key in keys) or _has_labels(keys):
        return None
    check_size(len(rows), len(keys))
    columns: dict[FieldPath, list[Json]] = {}
    for key in keys:
        cells = [row.get(key) for row in rows]
        types = set(map(type, cells)) - {type(None)}
        if types == {dict} and depth < MAX_DEPTH:
            inner = _flatten([cell or {} for cell in cells], has_rules=has_rules, depth=depth + 1)
            if inner is None:
                return None
            columns |= {(key, *path): values for path, values in inner.items()}
        elif has_rules and not types.isdisjoint((dict, list)):
            return None  # as JSON text in a cell, its fields would escape the contract's rules
        else:
            columns[key,] = cells
    return columns


def _has_labels(keys: list[str]) -> bool:
    record = dict(zip(keys, keys, strict=True))
    labels = filter(None, (label_of(key, record) for key in keys))
    return any(not label.lower().endswith("id") for label in labels)
