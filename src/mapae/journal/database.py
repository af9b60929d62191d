"""Runs transactions with synchronous SQLAlchemy, in one thread hop each."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from mapae.config import Config
from mapae.errors import NotFound, StorageError
from mapae.journal.security.folders import default_key_file, make_private
from mapae.journal.tables import REVISION, copy_conditions_for_postgresql
from mapae.values import JsonObject

T = TypeVar("T")

THREADS = 4
BUSY_SECONDS = 30
CACHE_KB = 512
"""Per SQLite connection. It can be small, since the OS caches the same pages."""
ROOM_BYTES = 256 * 1024
"""A disk with less free space counts as full."""
LOOKUP_SECONDS = 0.001
LOOKUP_ROW_BYTES = 50_000
SERIAL_LOCK = 0x6D61706165

_CANNOT_GROW = {f"SQLITE_IOERR_{name}" for name in ("WRITE", "FSYNC", "SHMOPEN", "SHMSIZE")}


class Database:
    def __init__(self, config: Config) -> None:
        url = _url(config)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        usual = Path(url.database or "").parent if self.is_sqlite else config.path(".mapae")
        self.folder = config.path(config.storage.folder) if config.storage.folder else usual
        key = config.storage.key
        self.key_file = config.path(key) if key else default_key_file(self.folder)
        try:
            make_private(self.folder)
            if self.is_sqlite:
                make_private(usual)
            self.engine = _sqlite(url) if self.is_sqlite else _postgresql(url)
        except OSError as error:
            raise StorageError(f"The journal cannot be opened: {error}.") from error
        self._readers = ThreadPoolExecutor(THREADS, "journal")
        # SQLite makes a second writer sleep and try again; a queue hands over at once.
        self._writers = ThreadPoolExecutor(1, "journal") if self.is_sqlite else self._readers
        self._writing: sa.Connection | None = None
        self._sqlite_folder = usual if self.is_sqlite else None
        self.has_failed_write = False
        """Whether a write has failed since the readiness probe last succeeded."""
        self._looking: sa.Connection | None = None
        self._lookup_deadline = 0.0
        self._is_closed = False

    async def read(self, work: Callable[[sa.Connection], T]) -> T:
        return await self._in_thread(self._readers, self._read, work)

    async def lookup(self, work: Callable[[sa.Connection], T]) -> T:
        """Like `read`, for work that is usually small. It must be safe to repeat.

        A thread hop costs several times as much as a small SQLite query. So the work is tried on
        the event loop, and moves to a thread if it is slow, meets a lock or reads a large row.
        """
        await asyncio.sleep(0)
        if self.is_sqlite and not self._is_closed:
            with suppress(sqlite3.Error, SQLAlchemyError):
                return self._look_up(work)
        return await self.read(work)

    async def write(
        self,
        work: Callable[[sa.Connection], T],
        *,
        serial: bool = False,
        committed: Callable[[], None] | None = None,
    ) -> T:
        """Run one transaction. `serial` transactions never overlap, even across machines.

        `committed` is called in the transaction's thread, even if the caller has been cancelled.
        """

        def transact() -> T:
            result = self._write(work, serial)
            if committed:
                committed()
            return result

        try:
            return await self._in_thread(self._writers, transact)
        except StorageError:
            self.has_failed_write = True
            raise

    def is_disk_full(self) -> bool:
        """Return whether SQLite's disk is full. PostgreSQL's is on another machine."""
        with suppress(OSError):
            if self._sqlite_folder:
                return shutil.disk_usage(self._sqlite_folder).free < ROOM_BYTES
        return False

    async def migrate(self) -> None:
        if await self.read(_revision) != REVISION:
            await self.write(_upgrade, serial=True)

    async def aclose(self) -> None:
        for threads in (self._readers, self._writers):
            await asyncio.to_thread(threads.shutdown)
        self._is_closed = True
        for connection in filter(None, (self._writing, self._looking)):
            connection.close()
        self.engine.dispose()

    async def _in_thread(
        self, threads: ThreadPoolExecutor, function: Callable[..., T], *arguments: object
    ) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, function, *arguments)
        except (SQLAlchemyError, self.engine.dialect.loaded_dbapi.Error) as error:
            cause = self._describe(error.orig if isinstance(error, DBAPIError) else error)
            raise StorageError(f"The journal cannot be used: {cause}.") from error

    def _describe(self, error: BaseException | None) -> str:
        """SQLite reports a full disk in several ways, most of which do not say so."""
        cause = str(error).partition("\n")[0]
        if isinstance(error, sqlite3.OperationalError) and self.is_disk_full():
            return f"the disk that holds {self._sqlite_folder} is full"
        if getattr(error, "sqlite_errorname", "") in _CANNOT_GROW:
            return f"the disk is full or failing, or a quota has been reached ({cause})"
        return cause

    def _read(self, work: Callable[[sa.Connection], T]) -> T:
        with self.engine.connect() as connection:
            return work(connection)

    def _look_up(self, work: Callable[[sa.Connection], T]) -> T:
        if (connection := self._looking) is None:
            connection = self._looking = self.engine.connect()
            sqlite: Any = connection.connection.driver_connection
            connection.detach()  # the pool must not lend a connection that has these limits
            sqlite.execute("PRAGMA busy_timeout=0")
            sqlite.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LOOKUP_ROW_BYTES)
            sqlite.set_progress_handler(lambda: time.monotonic() > self._lookup_deadline, 500)
        self._lookup_deadline = time.monotonic() + LOOKUP_SECONDS
        try:
            return work(connection)
        except (sqlite3.Error, SQLAlchemyError, NotFound):
            raise
        except BaseException:
            # A cursor that was left open would keep later lookups on an old snapshot.
            self._looking = None
            connection.close()
            raise

    def _write(self, work: Callable[[sa.Connection], T], serial: bool) -> T:
        if self.is_sqlite:
            connection = self._writing = self._writing or self.engine.connect()
            sqlite: Any = connection.connection.driver_connection
            with sqlite:  # commits, or rolls back
                sqlite.execute("BEGIN IMMEDIATE")
                return work(connection)
        with self.engine.begin() as connection:
            if serial:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(SERIAL_LOCK)))
            return work(connection)


def execute_raw(connection: sa.Connection, statement: sa.ClauseElement, *rows: JsonObject) -> Any:
    """Execute a statement on the driver's own cursor, and return the cursor.

    Only for the statements that every step runs. SQLAlchemy's `execute` costs more than they do,
    and skipping it saves a fifth of a step's CPU (see docs/benchmarks.md).
    """
    text, constants = _compiled(statement, connection.dialect, *rows[0])
    cursor = connection.connection.cursor()
    try:
        if len(rows) == 1:
            cursor.execute(text, constants | rows[0])
        else:
            cursor.executemany(text, [constants | row for row in rows])
    except connection.dialect.loaded_dbapi.Error as error:
        if connection.dialect.is_disconnect(error, connection.connection, cursor):
            connection.invalidate(error)  # or the rollback would fail, and hide this cause
        raise
    return cursor


@lru_cache(maxsize=256)
def _compiled(
    statement: sa.ClauseElement, dialect: sa.Dialect, *names: str
) -> tuple[str, JsonObject]:
    compiled = statement.compile(dialect=dialect, column_keys=names)
    return str(compiled), dict(compiled.params or {})


def _url(config: Config) -> sa.URL:
    try:
        url = sa.make_url(config.storage.url)
    except (ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(config.path(url.database or "")))
    raise config.error(("storage", "url"), "write sqlite:///FILE or postgresql://HOST/DATABASE.")


def _sqlite(url: sa.URL) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            url.database or "", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        _use_wal(connection)
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        connection.execute(f"PRAGMA cache_size=-{CACHE_KB}")
        return connection

    return sa.create_engine(
        url, creator=connect, paramstyle="named", pool_use_lifo=True, hide_parameters=True
    )


def _use_wal(connection: sqlite3.Connection) -> None:
    """Retry the switch to WAL, which ignores the busy timeout when two processes race."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _postgresql(url: sa.URL) -> sa.Engine:
    # A server that has vanished must not be waited for as long as TCP would.
    limits = {"connect_timeout": "10", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
    url = url.set(query={**limits, **url.query, "client_encoding": "utf8"})
    try:
        engine = sa.create_engine(
            url, isolation_level="READ COMMITTED", pool_pre_ping=True, hide_parameters=True
        )
    except ImportError as error:
        raise StorageError("PostgreSQL needs the extra: install mapae[postgres].") from error
    copy_conditions_for_postgresql()
    sa.event.listen(engine, "connect", _configure_session)
    return engine


def _configure_session(connection: Any, _: object) -> None:
    """Apply our settings after connecting, since PgBouncer refuses them as start-up options.

    The timeout ends a frozen process's transaction, and so frees its locks. A setting in the URL's
    own `options` is left as it is.
    """
    connection.execute(
        "SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES"
        " ('idle_in_transaction_session_timeout', '5s'), ('synchronous_commit', 'on')"
        ") AS ours (name, wanted) USING (name) WHERE source <> 'client'"
    )
    connection.commit()


def _upgrade(connection: sa.Connection) -> None:
    if connection.dialect.name != "sqlite":  # the transaction idles while Alembic works
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    from mapae.journal import migrations

    if _revision(connection) is None:
        migrations.create(connection)
    else:
        migrations.upgrade(connection)


def _revision(connection: sa.Connection) -> str | None:
    """Read the revision without Alembic, whose import would slow down every command."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision
