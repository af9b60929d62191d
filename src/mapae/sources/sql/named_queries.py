"""Turns each of a source's `queries` into a tool with bound parameters."""

import re
from collections.abc import Iterator

import sqlalchemy as sa
import sqlglot
from jsonschema import Draft202012Validator, SchemaError
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from mapae.config import Config
from mapae.config.contract import Contract, OutcomeRules
from mapae.sources.sql.client import SqlClient
from mapae.sources.sql.free_select import QueryError, normalize
from mapae.sources.sql.lineage import UntraceableError
from mapae.sources.sql.origins import OriginMarker
from mapae.tables.table import Column, Table
from mapae.tools import Context, Tool
from mapae.values import Json, JsonObject

_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)


class NamedQuery:
    def __init__(
        self,
        config: Config,
        source: str,
        name: str,
        contract: Contract,
        client: SqlClient,
        marker: OriginMarker,
    ) -> None:
        """`contract` is the one in the config. Its `risk` decides whether the query may write."""
        self._name, self._contract = name, contract
        self._client, self._marker = client, marker
        self._settings = config.sources[source].queries[name]
        self._has_outcome = bool(config.sources[source].outcome)
        self._tree = _parse(self._settings.statement, client.dialect.name)
        self._marked: list[Column] | None = None
        self._is_dml = isinstance(self._tree, _WRITES)
        self._writes = bool(self._tree and self._tree.find(*_WRITES, exp.DDL, exp.Drop, exp.Into))
        is_select = isinstance(self._tree, exp.Query) and not self._writes
        self._is_read = contract.risk == "read" if contract.risk else is_select
        for problem in self._problems():
            raise config.error(("sources", source, "queries", name), problem)

    def tool(self) -> Tool:
        schemas = self._settings.parameters
        parameters = {
            "type": "object",
            "properties": schemas,
            "required": [name for name, schema in schemas.items() if "default" not in schema],
            "additionalProperties": False,
        }
        # A commit is proof of success, even if a returned row has a status such as "failed".
        outcome = OutcomeRules(ok="true") if self._is_dml and not self._has_outcome else None
        contract = Contract(risk="read") if self._is_read else Contract(outcome=outcome)
        description = self._settings.description
        return Tool(self._name, description, parameters, self._execute, contract=contract)

    async def _execute(self, arguments: JsonObject, context: Context) -> Json:
        values = {name: arguments.get(name) for name in self._settings.parameters}
        return await self._client.in_thread(self._run, values)

    def _run(self, values: JsonObject) -> Json:
        # Trace first, since nothing may raise a `ToolError` once a change is committed.
        marked = self._marked = self._marked or self._trace()
        statement = self._settings.statement
        if self._tree:  # a procedural block needs its last semicolon
            statement = statement.strip().rstrip(";")
        if self._is_read:
            result = self._client.read(statement, values)
        else:
            # When a change is sent again with its key, no rows means that it was made before.
            needs_rows = self._is_dml and not self._contract.idempotency
            result = self._client.write(
                statement, values, is_dml=self._is_dml, needs_rows=needs_rows
            )
        if result.names:
            return Table.from_rows(self._marker.named(marked, result.names), result.rows)
        return {"rows_affected": result.count} if result.count >= 0 else {"committed": True}

    def _trace(self) -> list[Column] | None:
        """Mark the result's columns by their origin. None means that they cannot be traced."""
        if not (select := _as_select(self._tree)):
            return None
        dialect = self._client.dialect.name
        written = normalize_identifiers(select.copy(), dialect).find_all(exp.Table)
        names = {".".join(part.name for part in table.parts) for table in written}
        columns = {name: own for name in names if name and (own := self._client.columns(name))}
        try:
            parsed = normalize(select, dialect, columns)
            tree = parsed.qualified(columns)
            return self._marker.mark(tree, parsed.tables, columns, self._contract.fields)
        except (QueryError, UntraceableError):
            return None

    def _problems(self) -> Iterator[str]:
        statement, schemas = self._settings.statement, self._settings.parameters
        if not re.fullmatch(r"[\w-]{1,64}", self._name, re.ASCII):
            yield "a tool's name is up to 64 letters, digits, _ or -."
        used = sa.text(statement).compile().params.keys()
        for name in used - schemas.keys():
            yield f"`parameters` lacks {name}. Write a colon that is no parameter as \\:."
        for name in schemas.keys() - used:
            yield f"the statement has no :{name}. For a cast, write CAST(:{name} AS type)."
        for name, schema in schemas.items():
            try:
                Draft202012Validator.check_schema(schema)
            except SchemaError as error:
                yield f"the schema of {name} is invalid: {error.message}."
        if self._is_read and self._writes:
            yield "the statement writes, so its tool cannot have `risk: read`."
        try:
            tokens = sqlglot.tokenize(statement.strip().rstrip(";"), self._client.dialect.name)
        except SqlglotError:
            yield "the statement has a quote or a comment that is not closed."
            return
        # A second statement could follow a COMMIT, and so leave the read-only transaction.
        is_block = self._client.dialect.name == "oracle" and not self._is_read
        if any(token.token_type is TokenType.SEMICOLON for token in tokens[:-1]) and not is_block:
            yield "give one statement. Put several in a procedure."


def _as_select(tree: exp.Expr | None) -> exp.Query | None:
    """Return a new query with the same result columns as a statement, if there is one."""
    if isinstance(tree, exp.Query):
        return tree.copy()
    if tree and (returning := tree.args.get("returning")):
        target = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
        return exp.select(*returning.copy().expressions).from_(target.copy())
    return None


def _parse(statement: str, dialect: str) -> exp.Expr | None:
    """Parse an operator's statement. None means that it uses syntax which sqlglot lacks."""
    try:
        tree = sqlglot.parse_one(statement.replace("\\:", ":"), dialect)
    except SqlglotError:
        return None
    return None if isinstance(tree, exp.Command | exp.Block) else tree
