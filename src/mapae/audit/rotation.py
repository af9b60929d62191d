"""Replace the master key. At every moment the file holds the key that the database needs."""

import os

import sqlalchemy as sa

from mapae.audit.storage import leave_no_copy
from mapae.journal.journal import Journal
from mapae.journal.keys import fingerprint
from mapae.journal.tables import keys
from mapae.users import User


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
    await leave_no_copy(journal.database)
