"""Runs statements on a company's database, and tells definite failures from unknown outcomes."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, SQLAlchemyError

from mapae.config import Config
from mapae.sources.sql.dialects import DIALECTS
from mapae.tables.table import check_size
from mapae.tools import NoReply, RemoteError, ToolError, Unreachable
from mapae.values import Json, JsonObject

T = TypeVar("T")

CONNECTIONS = 8
FETCH_ROWS = 2_000
MAX_RESULT_CHARACTERS = 200_000_000
TIMEOUT_SHARE = 0.8
"""A statement's share of `limits.tool_seconds`. It is rolled back before the gate stops waiting."""
_SAFE_POSTGRES_CLASSES = ("0A", "23", "25", "42", "P0")


class StatementError(ToolError):
    """The database rejected a statement."""


@dataclass
class SqlResult:
    names: list[str] = field(default_factory=list)
    rows: list[Any] = field(default_factory=list)
    count: int = -1
    """How many rows were returned or changed, or -1 if the driver does not say."""


class SqlClient:
    """A pool of connections with its own threads, so that slow queries stall no other source."""

    def __init__(self, config: Config, source: str) -> None:
        url = _url(config, source)
        self.dialect = DIALECTS[url.get_backend_name()]
        self._is_sqlite = self.dialect.name == "sqlite"
        self._max_rows = config.sources[source].max_rows
        self._seconds = config.limits.tool_seconds * TIMEOUT_SHARE
        try:
            self._engine = sa.create_engine(
                url, pool_size=CONNECTIONS, pool_pre_ping=True, hide_parameters=True
            )
        except (ImportError, ArgumentError) as error:
            package = "'mapae[postgres]'" if url.get_driver_name() == "psycopg" else "DRIVER"
            problem = f"its driver is missing ({error}): pip install {package}."
            raise config.error(("sources", source, "sql"), problem) from None
        self._threads = ThreadPoolExecutor(CONNECTIONS, f"sql-{source}")

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        """Call a function that uses the blocking methods below."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self._engine.dispose)

    def columns(self, name: str) -> dict[str, str]:
        """Return the type of each column of a table or view, or nothing if it does not exist."""
        schema, table = _split_name(name)
        with self._transaction(read_only=True) as connection:
            inspector = sa.inspect(connection)
            if not inspector.has_table(table, schema):
                return {}
            return {
                column["name"]: column["type"].__visit_name__.lower().replace("null", "any")
                for column in inspector.get_columns(table, schema)
            }

    def quote(self, name: str) -> str:
        """Write a name that `columns` returned or was given as the database expects it."""
        return self._engine.dialect.identifier_preparer.quote(name).replace("%%", "%")

    def quote_table(self, name: str) -> str:
        return ".".join(self.quote(part) for part in _split_name(name) if part)

    def sample(self, table: str, column: str, count: int, seconds: float) -> list[Any]:
        """Return the first rows in which a column is not null, with that column alone."""
        schema, name = _split_name(table)
        cells = sa.table(name, sa.column(column), schema=schema).c[column]
        with self._transaction(read_only=True, seconds=seconds) as connection:
            return list(connection.execute(sa.select(cells).where(cells.is_not(None)).limit(count)))

    def check_connection(self) -> None:
        with self._transaction(read_only=True):
            pass

    def read(self, sql: str, values: JsonObject) -> SqlResult:
        """Run a query in a read-only transaction, which is then rolled back."""
        with self._transaction(read_only=True) as connection:
            return self._execute(connection, sql, values, stream=True)

    def write(self, sql: str, values: JsonObject, *, is_dml: bool, needs_rows: bool) -> SqlResult:
        """Run a statement and commit it. Raises `ToolError` only if nothing was changed."""
        with self._transaction(read_only=False) as connection:
            try:
                result = self._execute(connection, sql, values, stream=False)
            except (DBAPIError, ToolError) as error:
                if is_dml or not self.dialect.procedures_commit:
                    raise
                raise RemoteError(self._describe(error)) from None
            if needs_rows and result.count == 0:
                raise ToolError("No row matched, so nothing was changed.")
            try:
                connection.commit()
            except SQLAlchemyError as error:
                if _is_rolled_back(error):
                    raise
                raise NoReply("The database did not confirm the commit.") from None
        return result

    @contextmanager
    def _transaction(self, *, read_only: bool, seconds: float = 0) -> Iterator[sa.Connection]:
        try:
            connection = self._engine.connect()
        except SQLAlchemyError as error:
            # Only the operator sees the cause, which names hosts and accounts.
            raise Unreachable("The database cannot be reached.") from error
        try:
            self.dialect.begin(connection, seconds or self._seconds, read_only=read_only)
            yield connection
        except SQLAlchemyError as error:
            if isinstance(error, DBAPIError) and error.connection_invalidated:
                raise Unreachable("The connection to the database was lost.") from error
            raise StatementError(self._describe(error)) from None
        finally:
            try:
                connection.close()  # rolls back whatever was not committed
            except SQLAlchemyError:
                connection.invalidate()

    def _execute(
        self, connection: sa.Connection, sql: str, values: JsonObject, *, stream: bool
    ) -> SqlResult:
        deadline = time.monotonic() + self._seconds
        lists: list[sa.BindParameter[Any]] = [
            sa.bindparam(n, expanding=True) for n, v in values.items() if isinstance(v, list)
        ]
        statement = sa.text(sql).bindparams(*lists).execution_options(stream_results=stream)
        bound = {name: self._bindable(value) for name, value in values.items()}
        with connection.execute(statement, bound) as cursor:
            if not cursor.returns_rows:
                return SqlResult(count=self._changed_rows(connection, cursor))
            names, rows, characters = list(cursor.keys()), list[Any](), 0
            while batch := cursor.fetchmany(FETCH_ROWS):
                rows += map(tuple, batch)
                characters += sum(len(c) for row in batch for c in row if type(c) in (str, bytes))
                check_size(len(rows), len(names))
                if len(rows) > self._max_rows or characters > MAX_RESULT_CHARACTERS:
                    raise ToolError(
                        f"The result is over {self._max_rows:,} rows or "
                        f"{MAX_RESULT_CHARACTERS // 1_000_000} MB. Filter it or aggregate it."
                    )
                if time.monotonic() > deadline:
                    raise ToolError(self._timeout_message())
        return SqlResult(names, rows, len(rows))

    def _changed_rows(self, connection: sa.Connection, cursor: sa.CursorResult[Any]) -> int:
        if self._is_sqlite and cursor.rowcount < 0:  # its driver counts nothing after WITH
            return int(connection.exec_driver_sql("SELECT changes()").scalar_one())
        return cursor.rowcount

    def _bindable(self, value: Json) -> Any:
        if isinstance(value, list):
            return list(map(self._bindable, value))
        # A float would make the database compute money in binary.
        return Decimal(repr(value)) if isinstance(value, float) and not self._is_sqlite else value

    def _describe(self, error: Exception) -> str:
        """Return an error's first line, without any cell that it quotes."""
        if not isinstance(error, SQLAlchemyError):
            return str(error)
        cause = getattr(error, "orig", None) or error
        line, state = str(cause).partition("\n")[0], getattr(cause, "sqlstate", None) or ""
        if state == "57014" or line == "interrupted":
            return self._timeout_message()
        # These errors quote only the statement, or are raised by the operator's own code.
        is_safe = self.dialect.name == "postgres" and state.startswith(_SAFE_POSTGRES_CLASSES)
        if not (is_safe or (self._is_sqlite and line.startswith('near "'))):
            line = re.split(r"""["'`]|(?<![\w-])-?\d""", line.lstrip("(0123456789, \"'"))[0]
        return f"The database refused it: {line.strip(' :.')}."

    def _timeout_message(self) -> str:
        return f"The statement was cancelled after {self._seconds:g} s."


def _split_name(name: str) -> tuple[str | None, str]:
    schema, _, table = name.rpartition(".")
    return schema or None, table


def _is_rolled_back(error: SQLAlchemyError) -> bool:
    """Return whether a deferred constraint, a conflict or a lock refused the commit."""
    cause = getattr(error, "orig", None)
    is_conflict = getattr(cause, "sqlstate", "") in ("40001", "40P01")
    is_locked = getattr(cause, "sqlite_errorname", "") == "SQLITE_BUSY"
    return isinstance(error, IntegrityError) or is_conflict or is_locked


def _url(config: Config, source: str) -> sa.URL:
    place = ("sources", source, "sql")
    try:
        url = sa.make_url(config.sources[source].sql)
    except (ArgumentError, ValueError):
        raise config.error(place, "write a URL such as postgresql://USER@HOST/DATABASE.") from None
    if url.drivername in ("postgresql", "postgres"):
        url = url.set(drivername="postgresql+psycopg")
    if (backend := url.get_backend_name()) not in DIALECTS:
        raise config.error(place, f"the supported databases are {', '.join(DIALECTS)}.")
    if any("autocommit" in key.lower() for key in url.query):
        raise config.error(place, "remove `autocommit`: each call needs its own transaction.")
    if backend == "sqlite":
        file = config.path(url.database or "").absolute()
        if not file.is_file():
            raise config.error(place, f"there is no file {file}.")
        # `mode=rw` never creates an empty database in place of a file that has gone.
        return url.set(database=file.as_uri(), query={"mode": "rw", **url.query, "uri": "true"})
    return url.set(query={**DIALECTS[backend].connect_options, **url.query})
