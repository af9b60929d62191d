"""Answers a model's SQL over the conversation's tables."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import replace

from mapae.privacy.detectors.field_values import PERSONAL_MEANINGS
from mapae.privacy.vault import Vault
from mapae.tables.masking import describe_columns
from mapae.tables.query_analysis import ColumnId, QueryAnalysis, analyze
from mapae.tables.sandbox import run_sql
from mapae.tables.slots import slot
from mapae.tables.store import TableInfo, TableStore
from mapae.tables.table import Table, TableError, check_size
from mapae.tables.tokens import Tokens
from mapae.values import truncate

_QUOTED = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[A-Z][A-Z0-9_]*_\w+\]""")
_SORTS = re.compile(r"order|min|max|[<>]", re.IGNORECASE)


async def query_tables(
    store: TableStore, vault: Vault, sql: str, user: str, timezone: str, seconds: float
) -> Table:
    """Return the query's result with real values, marked. Raises `TableError`."""
    sql, stored = _with_standard_quotes(vault, sql), await store.tables()
    analysis = await asyncio.to_thread(analyze, sql, stored, vault.policy.placeholder)
    _check_masked_columns(analysis, stored)
    cells = sum(stored[name].row_count * len(read) for name, read in analysis.read.items())
    check_size(0, 0, cells)
    async with slot("query", user):
        tables = {n: (await store.load(n, read)).table for n, read in analysis.read.items()}
        tokens = Tokens(vault.copy())
        values = list(vault.placeholders_in(sql).values())
        sql, masked = await asyncio.to_thread(_with_tokens, sql, tables, analysis, tokens, values)
        try:
            result = await run_sql(sql, masked, timezone, seconds)
        except TableError as error:
            message = tokens.as_placeholders(str(error).partition("\n\nLINE ")[0], vault)
            raise TableError(_with_columns(message, analysis, stored)) from None
        result = await asyncio.to_thread(tokens.restore, result, tables.values())
    return replace(result, trusted=all(table.trusted for table in tables.values()))


def _with_standard_quotes(vault: Vault, sql: str) -> str:
    """Accept MySQL's backticks, and a placeholder in any quotes or none."""

    def requote(match: re.Match[str]) -> str:
        inner = match[0].strip('"`')
        if vault.policy.placeholder.fullmatch(inner):
            return f"'{inner}'"
        return '"' + inner.replace('"', '""') + '"' if match[0][0] == "`" else match[0]

    sql = _QUOTED.sub(requote, vault.repair_placeholders(sql))
    for match in vault.policy.placeholder.finditer(sql):
        if vault.value_of(match[0]) is None:
            raise TableError(f"{match[0]} stands for nothing. Copy a placeholder exactly.")
    return sql


def _check_masked_columns(analysis: QueryAnalysis, stored: Mapping[str, TableInfo]) -> None:
    """Refuse what would silently give a wrong answer, since it would run on tokens."""
    for (table, name), expression in analysis.taken_apart.items():
        if any(column.personal for column in stored[table].columns if column.name == name):
            raise TableError(
                f"{name} is masked, so {truncate(expression, 100)} cannot be computed. You can "
                "select, count, group, sort and join it, or compare it with a placeholder using =."
            )


def _with_tokens(
    sql: str,
    tables: Mapping[str, Table],
    analysis: QueryAnalysis,
    tokens: Tokens,
    values: list[str],
) -> tuple[str, dict[str, Table]]:
    """Return the query and its tables with tokens in place of every personal value."""
    keep_order = bool(_SORTS.search(sql))
    personal = {
        (name, column.name): tokens.for_column(column, cells, keep_order=keep_order)
        for name, table in tables.items()
        for column, cells in zip(table.columns, table.cells, strict=True)
        if column.personal
    }
    # A column that is compared with a personal value needs the same tokens.
    linked: set[ColumnId] = set()
    for columns, literals in analysis.compared:
        placeholders = [one for one in literals if tokens.for_placeholders(one.name) != one.name]
        if placeholders or not columns.isdisjoint(personal):
            linked |= columns
    masked = {}
    for name, table in tables.items():
        described, all_cells = [], []
        for column, cells in zip(table.columns, table.cells, strict=True):
            id, type = (name, column.name), column.type
            if id in personal:
                type, cells = "text", personal[id]
            elif type == "text" and column.rule != "show":
                must_scan = id in analysis.computed or column.meaning in PERSONAL_MEANINGS
                cells = (
                    tokens.for_text(table, column, cells)
                    if must_scan
                    else tokens.for_spans(cells, table.spans)
                )
            if id in linked and id not in personal:
                type, cells = "text", tokens.for_matches(cells, values)
            described.append(replace(column, type=type))
            all_cells.append(cells)
        masked[name] = Table(described, all_cells)
    return tokens.for_placeholders(_with_literal_tokens(sql, analysis, masked, tokens)), masked


def _with_literal_tokens(
    sql: str, analysis: QueryAnalysis, masked: Mapping[str, Table], tokens: Tokens
) -> str:
    """Replace each literal that is compared with a column in which its value became a token."""
    changes = {}
    for columns, literals in analysis.compared:
        for literal in literals:
            token = tokens.existing(literal.name)
            found = (masked[t].cells[masked[t].index(name)] for t, name in columns)
            if token and "start" in literal.meta and any(token in cells for cells in found):
                changes[literal.meta["start"], literal.meta["end"] + 1] = f"'{token}'"
    for (start, end), new in sorted(changes.items(), reverse=True):
        sql = sql[:start] + new + sql[end:]
    return sql


def _with_columns(message: str, analysis: QueryAnalysis, stored: Mapping[str, TableInfo]) -> str:
    if not message.startswith("Binder Error"):
        return message
    listed = (f"{name} has: {describe_columns(stored[name].columns)}." for name in analysis.read)
    return " ".join([message.partition("Candidate ")[0].strip(), *listed])
