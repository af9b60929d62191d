"""Database helpers for the audit package: settings, snapshots, table copies and WAL purging."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing

import sqlalchemy as sa

from mapae.config import Config
from mapae.errors import StorageError
from mapae.journal.database import Database
from mapae.journal.tables import metadata, settings

COPY_BATCH_SIZE = 200
PURGE_SECONDS = 60


def get_setting(connection: sa.Connection, name: str) -> str | None:
    value: str | None = connection.scalar(sa.select(settings.c.value).filter_by(name=name))
    return value


def set_setting(connection: sa.Connection, name: str, value: str) -> None:
    connection.execute(settings.delete().where(settings.c.name == name))
    connection.execute(settings.insert(), {"name": name, "value": value})


def begin_snapshot(connection: sa.Connection) -> None:
    """Read from one consistent snapshot from now on, without blocking writers."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")
    else:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        _disable_idle_timeout(connection)


def _disable_idle_timeout(connection: sa.Connection) -> None:
    """Disable PostgreSQL's idle-transaction timeout, since this one idles while it reads files."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


def with_storage(config: Config, **storage: str) -> Config:
    return config.model_copy(update={"storage": config.storage.model_copy(update=storage)})


@asynccontextmanager
async def open_database(config: Config) -> AsyncIterator[Database]:
    """Open a database to copy into. It has the current schema and no keys yet."""
    async with aclosing(Database(config)) as database:
        await database.migrate()
        yield database


def copy_tables(source: Database, target: sa.Connection) -> None:
    """Replace the target's rows with a snapshot of the source's."""
    _disable_idle_timeout(target)
    with source.engine.connect() as connection:
        begin_snapshot(connection)
        for table in metadata.sorted_tables:
            target.execute(table.delete())
            found = connection.execute(
                sa.select(table).execution_options(yield_per=COPY_BATCH_SIZE)
            )
            for rows in found.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in rows])


async def purge_wal(database: Database) -> None:
    """Remove deleted data from SQLite's write-ahead log, or raise."""
    if not await truncate_wal(database, PURGE_SECONDS):
        raise StorageError(
            "Another program is reading the database, so SQLite's log still holds a copy of "
            "what was destroyed. Close it, and do this again."
        )


async def truncate_wal(database: Database, seconds: float) -> bool:
    """Empty SQLite's WAL, which still holds deleted data. Return False if a reader prevents it."""

    def checkpoint() -> bool:
        # A waiting checkpoint blocks writers, so use a short timeout and retry.
        with closing(sqlite3.connect(database.engine.url.database or "", timeout=0.2)) as sqlite:
            busy, *_ = sqlite.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy

    deadline = time.monotonic() + seconds
    while database.is_sqlite and not await asyncio.to_thread(checkpoint):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.2)
    return True
