"""Marks each column of a query's result as personal or not, by where its values come from."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from sqlglot import exp

from mapae.config import Config
from mapae.config.contract import FieldRule
from mapae.privacy.detectors.field_values import PERSONAL_MEANINGS
from mapae.privacy.glossary import AMOUNT
from mapae.privacy.policy import Policy
from mapae.privacy.vault import Vault
from mapae.sources.sql.client import SqlClient
from mapae.sources.sql.lineage import trace_columns
from mapae.tables.table import Column, Table, cell_to_json
from mapae.tools import ToolError

SAMPLE_ROWS = 200
SAMPLE_SECONDS = 2
_STRICTEST_FIRST: tuple[FieldRule, ...] = ("drop", "mask", "range")

FieldRules = Mapping[str, FieldRule]


class OriginMarker:
    """Its methods block, since they may read a sample of a column."""

    def __init__(self, config: Config, client: SqlClient) -> None:
        self._config, self._client = config, client
        self._sampled_kinds: dict[tuple[str, str], str] = {}

    def mark(
        self,
        query: exp.Query,
        tables: Mapping[str, str],
        columns: Mapping[str, Collection[str]],
        fields: FieldRules,
        personal_words: re.Pattern[str] | None = None,
    ) -> list[Column]:
        """Return an unnamed column for each column of a qualified query.

        `tables` has the table behind each name in the query, and `columns` has its columns.
        `personal_words` matches the personal data in the query's own text.
        """
        inputs = {
            (key, column.name.lower()): (table, column)
            for key, table in tables.items()
            for column in self.describe(columns[table], fields, table)
        }
        marked = []
        for sources in trace_columns(query, {key: columns[name] for key, name in tables.items()}):
            origins = list({inputs[s.table, s.name] for s in sources if s.table})
            is_copy = len(origins) == 1 and all(s.is_copy for s in sources if s.table)
            column = origins[0][1] if is_copy else self._computed_from(origins)
            literals = " ".join(s.name for s in sources if not s.table)
            if personal_words and personal_words.search(literals):
                rule = column.rule if column.rule == "drop" else None
                column = Column("", personal="HIDDEN", rule=rule)
            marked.append(column)
        return marked

    def describe(self, names: Collection[str], fields: FieldRules, table: str = "") -> list[Column]:
        """Return the columns with what their names alone say: a meaning and a field rule."""
        paths = [(*filter(None, table.split(".")[-1:]), name) for name in names]
        described = Vault(self._policy, {}).masker(fields).describe(paths)
        return [
            Column(name, meaning=meaning, rule=rule)
            for name, (meaning, rule) in zip(names, described, strict=True)
        ]

    def named(self, marked: Sequence[Column] | None, names: Sequence[str]) -> list[Column]:
        """Name the marked columns. Without any, mask each column whose name says nothing."""
        by_name = self.describe(names, {})
        if marked is None or len(marked) != len(names):
            return [replace(c, personal=None if c.meaning else "HIDDEN") for c in by_name]
        columns = []
        for column, own in zip(marked, by_name, strict=True):
            # An alias may say that a column is personal, but never that it is not.
            is_telling = not column.meaning and own.meaning in PERSONAL_MEANINGS
            meaning = own.meaning if is_telling else column.meaning
            columns.append(replace(column, name=own.name, meaning=meaning))
        return columns

    def _computed_from(self, origins: Sequence[tuple[str, Column]]) -> Column:
        """Mark a computed column in advance, since no detector recognizes half of a name."""
        rules = {column.rule for _, column in origins}
        rule = next((rule for rule in _STRICTEST_FIRST if rule in rules), None)
        if any(self._kind_in(table, column) for table, column in origins if not column.rule):
            return Column("", personal="HIDDEN", rule=rule if rule == "drop" else None)
        meanings = {column.meaning for _, column in origins} or {AMOUNT}
        meaning = AMOUNT if AMOUNT in meanings else meanings.pop() if len(meanings) == 1 else ""
        return Column("", meaning=meaning, rule=rule)

    def _kind_in(self, table: str, column: Column) -> str:
        """Return a kind of personal data that a table's column holds, or ""."""
        meaning, key = column.meaning or "", (table, column.name)
        if meaning == AMOUNT:
            return ""
        if key not in self._sampled_kinds:
            if not (sample := self._sample(table, column.name)):
                return "HIDDEN" if sample is None or meaning in PERSONAL_MEANINGS else ""
            masked = Vault(self._policy, {}).masker().mask_column(sample, meaning, None)
            found = self._policy.placeholder.search(" ".join(map(str, masked)))
            self._sampled_kinds[key] = found[1] if found else ""
        return self._sampled_kinds[key]

    def _sample(self, table: str, column: str) -> list[object] | None:
        try:
            rows = self._client.sample(table, column, SAMPLE_ROWS, SAMPLE_SECONDS)
        except ToolError:
            return None
        return list(map(cell_to_json, Table.from_rows([column], rows).cells[0]))

    @cached_property
    def _policy(self) -> Policy:
        return Policy(self._config)
