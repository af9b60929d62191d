"""What differs between databases: read-only transactions, timeouts and optimizer fences."""

import math
import sqlite3
import time
from typing import Any

import sqlalchemy as sa

MAX_SQLITE_VALUE_BYTES = 10_000_000


class SqlDialect:
    name: str
    """The dialect's name in sqlglot."""
    fence: str
    """Ends a row filter's subquery, so that the database evaluates nothing on the other rows."""
    connect_options: dict[str, str] = {}
    """Defaults for the URL's query string."""
    procedures_commit = True
    """Whether a procedure can commit before it fails, so that an error proves nothing."""

    def begin(self, connection: sa.Connection, seconds: float, *, read_only: bool) -> None:
        """Start a transaction whose statements are cancelled after this time."""
        raise NotImplementedError


class SqliteDialect(SqlDialect):
    name, fence, procedures_commit = "sqlite", "LIMIT -1 OFFSET 0", False

    def begin(self, connection: sa.Connection, seconds: float, *, read_only: bool) -> None:
        driver: Any = connection.connection.driver_connection
        deadline = time.monotonic() + seconds
        driver.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_SQLITE_VALUE_BYTES)
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_milliseconds(seconds)}")
        connection.exec_driver_sql(f"PRAGMA query_only = {int(read_only)}")
        connection.exec_driver_sql("PRAGMA foreign_keys = ON")
        connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")


class PostgresDialect(SqlDialect):
    name, fence, procedures_commit = "postgres", "OFFSET 0", False
    connect_options = {
        "connect_timeout": "5",
        "tcp_user_timeout": "15000",
        "keepalives_idle": "10",
        "client_encoding": "utf8",
    }

    def begin(self, connection: sa.Connection, seconds: float, *, read_only: bool) -> None:
        connection.exec_driver_sql(f"SET TRANSACTION READ {'ONLY' if read_only else 'WRITE'}")
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {_milliseconds(seconds)}")
        # Otherwise the server and sqlglot would disagree on where a string ends.
        connection.exec_driver_sql("SET LOCAL standard_conforming_strings = on")


class MysqlDialect(SqlDialect):
    name, fence = "mysql", "LIMIT 18446744073709551615"
    connect_options = {"connect_timeout": "5"}

    def begin(self, connection: sa.Connection, seconds: float, *, read_only: bool) -> None:
        if getattr(connection.dialect, "is_mariadb", False):
            connection.exec_driver_sql(f"SET SESSION max_statement_time = {seconds}")
        else:
            connection.exec_driver_sql(f"SET SESSION max_execution_time = {_milliseconds(seconds)}")
        connection.exec_driver_sql(f"START TRANSACTION READ {'ONLY' if read_only else 'WRITE'}")


class OracleDialect(SqlDialect):
    name, fence = "oracle", "AND ROWNUM > 0"

    def begin(self, connection: sa.Connection, seconds: float, *, read_only: bool) -> None:
        driver: Any = connection.connection.driver_connection
        driver.call_timeout = _milliseconds(seconds)
        if read_only:
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")


DIALECTS: dict[str, SqlDialect] = {
    "sqlite": SqliteDialect(),
    "postgresql": PostgresDialect(),
    "mysql": MysqlDialect(),
    "mariadb": MysqlDialect(),
    "oracle": OracleDialect(),
}
"""The supported databases, by SQLAlchemy's name. Each has read-only transactions."""


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
