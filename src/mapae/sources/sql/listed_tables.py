"""The `query_NAME` tool, which runs a model's `SELECT` over a source's listed tables."""

import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import sqlalchemy as sa

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.config.sql import SqlTable
from mapae.sources.sql.client import SqlClient, StatementError
from mapae.sources.sql.free_select import (
    ParsedSelect,
    QueryError,
    generate_sql,
    parse_select,
    quoted,
)
from mapae.sources.sql.lineage import UntraceableError
from mapae.sources.sql.origins import OriginMarker
from mapae.tables.table import Column, Table
from mapae.tools import Context, Tool, ToolError
from mapae.users import User, user_values
from mapae.values import JsonObject

MAX_SQL_CHARACTERS = 20_000


def tool_name(source: str) -> str:
    return f"query_{source}"


class ListedTables:
    def __init__(
        self,
        config: Config,
        source: str,
        contract: Contract,
        client: SqlClient,
        marker: OriginMarker,
    ) -> None:
        """`contract` is the one that the config gives the tool."""
        self._config, self._source, self._fields = config, source, contract.fields
        self._client, self._marker = client, marker
        self._settings = config.sources[source].tables
        self._columns: dict[str, dict[str, str]] = {}
        """The type of each column that a query may use, by table. Empty until `load` succeeds."""
        for name, table in self._settings.items():
            if (named := set(sa.text(table.where).compile().params)) != table.bind.keys():
                problem = f"`bind` must have exactly the parameters of `where`: {sorted(named)}."
                raise config.error(("sources", source, "tables", name), problem)

    def load(self) -> None:
        """Read the tables' columns, and raise `ConfigError` if the config does not fit them."""
        self._columns = {name: self._load_table(name, t) for name, t in self._settings.items()}

    def tool(self) -> Tool:
        parameters = {
            "type": "object",
            "properties": {"sql": {"type": "string", "maxLength": MAX_SQL_CHARACTERS}},
            "required": ["sql"],
            "additionalProperties": False,
        }
        description = f"Run one SELECT ({self._client.dialect.name}). {self._describe_tables()}"
        contract = Contract(risk="read", free=["sql"])
        return Tool(
            tool_name(self._source), description, parameters, self._execute, contract=contract
        )

    async def _execute(self, arguments: JsonObject, context: Context) -> Table:
        # The vault belongs to the event loop, so ask it here.
        personal = context.found(arguments["sql"])
        return await self._client.in_thread(self._query, arguments["sql"], context.user, personal)

    def _query(self, sql: str, user: User, personal: Collection[str]) -> Table:
        """`personal` has the personal values in the text, where the gate restored placeholders."""
        if not self._columns:
            self.load()
        for value in personal:
            sql = sql.replace(value, value.replace("'", "''"))
        personal_words = _words_pattern(personal)
        with self._listing_columns_on_error(personal_words):
            parsed = parse_select(sql, self._client.dialect.name, self._settings)
            tree = parsed.qualified(self._columns)
            statement, values = self._with_filters(parsed, generate_sql(tree, parsed.dialect), user)
            marked = self._marker.mark(
                tree, parsed.tables, self._columns, self._fields, personal_words
            )
            result = self._client.read(statement, values)
        columns = self._marker.named(marked, tree.named_selects)
        return Table.from_rows(self._safely_named(columns, personal_words), result.rows)

    def _with_filters(self, parsed: ParsedSelect, sql: str, user: User) -> tuple[str, JsonObject]:
        """Put each table's subquery in its place, and return the SQL with its parameters."""
        # Every colon so far is the model's text, which must not be read as a parameter.
        sql, values = sql.replace(":", "\\:"), JsonObject()
        for stand_in, name in parsed.tables.items():
            subquery, bound = self._subquery(name, self._columns[name], self._bound(name, user))
            sql = sql.replace(self._quote_lower(stand_in), subquery)
            values |= bound
        return sql, values

    def _safely_named(self, columns: list[Column], personal_words: re.Pattern[str]) -> list[Column]:
        """Replace an alias that holds personal data, or that has another column's field rule."""
        by_name = self._marker.describe([column.name for column in columns], self._fields)
        return [
            replace(column, name="")
            if own.rule not in (None, column.rule) or personal_words.search(column.name)
            else column
            for column, own in zip(columns, by_name, strict=True)
        ]

    @contextmanager
    def _listing_columns_on_error(self, personal_words: re.Pattern[str]) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            raise ToolError("The query is nested too deeply.") from None
        except (QueryError, StatementError, UntraceableError) as error:
            problem = personal_words.sub("…", str(error))
            raise ToolError(f"{problem} {self._describe_tables()}") from None

    def _subquery(
        self, name: str, columns: Mapping[str, str], bound: JsonObject
    ) -> tuple[str, JsonObject]:
        """Return the SQL that stands for a table, with its row filter, and its parameters."""
        quote, where = self._client.quote, self._settings[name].where
        table = self._client.quote_table(name)
        selected = ", ".join(f"{quote(c)} AS {self._quote_lower(c)}" for c in columns)
        select = f"SELECT {selected} FROM {table}".replace(":", "\\:")
        if not where.strip():
            return f"({select})", {}
        # Two tables may bind one name differently.
        prefix = f"p{secrets.token_hex(6)}_"
        where = re.sub(r"(?<![:\w\\]):(\w+)(?!:)", rf":{prefix}\1", where)
        values = {prefix + key: value for key, value in bound.items()}
        return f"({select} WHERE ({where}\n) {self._client.dialect.fence})", values

    def _bound(self, name: str, user: User) -> JsonObject:
        known, bound = user_values(user), {}
        for key, source in self._settings[name].bind.items():
            bound[key] = known.get(source.removeprefix("user."))
            if bound[key] in (None, ""):
                raise ToolError(f"The table {name} needs {source}, which the user lacks.")
        return bound

    def _load_table(self, name: str, table: SqlTable) -> dict[str, str]:
        place = ("sources", self._source, "tables", name)
        if not (columns := self._client.columns(name)):
            raise self._config.error(place, "the database has no such table or view.")
        if table.columns:
            actual = {column.lower(): column for column in columns}
            for column in table.columns:
                if column.lower() not in actual:
                    raise self._config.missing((*place, "columns"), "column", column, columns)
            columns = {(real := actual[c.lower()]): columns[real] for c in table.columns}
        # A misspelt column in a filter would otherwise refer to the model's own outer query.
        empty = {key: [None] if s == "user.roles" else None for key, s in table.bind.items()}
        subquery, values = self._subquery(name, columns, empty)
        try:
            self._client.read(f"SELECT 1 FROM {subquery} t WHERE 1 = 0", values)
        except StatementError as error:
            raise self._config.error(place, str(error)) from None
        return columns

    def _describe_tables(self) -> str:
        lines = ["The tables are:"]
        for name, table in self._settings.items():
            columns = ", ".join(f"{c} {type}" for c, type in self._columns.get(name, {}).items())
            lines.append(f"{name}({columns or '...'}) {table.description}".strip())
        return "\n".join(lines)

    def _quote_lower(self, name: str) -> str:
        return quoted(name.lower(), self._client.dialect.name)


def _words_pattern(values: Collection[str]) -> re.Pattern[str]:
    """Match any word of these values, since parsing may split a value or change its case."""
    words = {word for value in values for word in re.findall(r"\w{2,}", value)}
    return re.compile("|".join(sorted(words, key=len, reverse=True)) or "(?!)", re.IGNORECASE)
