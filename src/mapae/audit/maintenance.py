"""Move a SQLite installation to PostgreSQL. Its key and its seals stay where they are."""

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

MOVED = "it has moved to PostgreSQL, so set storage.url"


async def migrate(config: Config, sealer: Sealer, url: str, by: User) -> VerifyReport:
    """Returns what verifying the new database found."""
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
                _close_for_good(source)

        await target.read(check_empty)
        await journal.administer(by, "migrate")
        await sealer.seal()
        await journal.database.write(move, serial=True)
        return await target.read(lambda c: verify(c, journal.keys, sealer.folder))


def _close_for_good(source: sa.Connection) -> None:
    """A run that waits in both databases could be approved, and carried out, in both."""
    for table in metadata.tables:
        for act in ("insert", "update", "delete"):
            source.exec_driver_sql(
                f"CREATE TRIGGER moved_{table}_{act} BEFORE {act} ON {table} "
                f"BEGIN SELECT raise(ABORT, '{MOVED}'); END"
            )


async def rotate_key(journal: Journal, by: User) -> None:
    new = os.urandom(32)

    def rewrap(connection: sa.Connection) -> None:
        journal.keys.write_file([*journal.keys.read_file(), new])
        journal.keys.rewrap(connection, new)

    def forget_others(connection: sa.Connection) -> None:
        needed = set(connection.scalars(sa.select(keys.c.master).distinct()))
        journal.keys.write_file([k for k in journal.keys.read_file() if fingerprint(k) in needed])

    await journal.administer(by, "rotate_key", {"key": fingerprint(new)}, rewrap)
    await journal.database.write(forget_others, serial=True)
    await purge_wal(journal.database)
