"""Moves the journal from SQLite to PostgreSQL, and rotates the master key."""

import os

import sqlalchemy as sa

from mapae.audit.database import copy_tables, open_database, purge_wal, with_storage
from mapae.audit.seals import Sealer
from mapae.audit.verify import VerifyReport, verify
from mapae.config import Config
from mapae.errors import Refused, UsageError
from mapae.journal.journal import Journal
from mapae.journal.security.keys import fingerprint
from mapae.journal.tables import has_runs, keys, metadata
from mapae.users import User

MOVED_MESSAGE = "it has moved to PostgreSQL, so set storage.url"


async def migrate(config: Config, sealer: Sealer, url: str, by: User) -> VerifyReport:
    """Copy the journal to PostgreSQL and verify the copy. The key and the seals stay in place."""
    journal = sealer.journal
    if not journal.database.is_sqlite or not url.startswith(("postgresql://", "postgres://")):
        raise UsageError("This moves SQLite to PostgreSQL: give --to postgresql://HOST/DATABASE.")
    async with open_database(with_storage(config, url=url)) as target:

        def check_empty(connection: sa.Connection) -> None:
            if has_runs(connection):
                raise Refused("That database holds runs already; give an empty one.")

        def move(source: sa.Connection) -> None:
            with target.engine.begin() as connection:
                check_empty(connection)
                copy_tables(journal.database, connection)
                _make_read_only(source)

        await target.read(check_empty)
        await journal.administer(by, "migrate")
        await sealer.seal()
        await journal.database.write(move, serial=True)
        return await target.read(lambda c: verify(c, journal.keys, sealer.folder))


def _make_read_only(source: sa.Connection) -> None:
    """Block all writes, or a waiting call could be approved and executed in both databases."""
    for table in metadata.tables:
        for operation in ("insert", "update", "delete"):
            source.exec_driver_sql(
                f"CREATE TRIGGER moved_{table}_{operation} BEFORE {operation} ON {table} "
                f"BEGIN SELECT raise(ABORT, '{MOVED_MESSAGE}'); END"
            )


async def rotate_key(journal: Journal, by: User) -> None:
    """Replace the master key. The key file always holds a key that opens the database."""
    new = os.urandom(32)

    def rewrap(connection: sa.Connection) -> None:
        journal.keys.write_file([*journal.keys.read_file(), new])
        journal.keys.rewrap(connection, new)

    def remove_unused_keys(connection: sa.Connection) -> None:
        needed = set(connection.scalars(sa.select(keys.c.master).distinct()))
        journal.keys.write_file([k for k in journal.keys.read_file() if fingerprint(k) in needed])

    await journal.administer(by, "rotate_key", {"key": fingerprint(new)}, rewrap)
    await journal.database.write(remove_unused_keys, serial=True)
    await purge_wal(journal.database)
