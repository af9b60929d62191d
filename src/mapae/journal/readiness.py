"""Checks that the journal can be written, for the readiness probe."""

import asyncio
import os
import time

import sqlalchemy as sa

from mapae.errors import StorageError
from mapae.journal.database import ROOM_BYTES, Database
from mapae.journal.tables import settings

RECHECK_SECONDS = 1
"""Anyone may call the probe, so a success is reused for this long."""


class WriteCheck:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = asyncio.Lock()
        self._good_until = 0.0

    async def check(self) -> None:
        """Raise `StorageError` unless there is room, and a trial write commits."""
        database = self._database
        async with self._lock:
            if await asyncio.to_thread(database.is_disk_full):
                raise StorageError("The journal's disk is full.")
            if database.has_failed_write or time.monotonic() >= self._good_until:
                # A small write may still fit where a run's did not.
                size = ROOM_BYTES if database.has_failed_write else 0
                await database.write(lambda connection: _write_and_delete(connection, size))
                database.has_failed_write = False
                self._good_until = time.monotonic() + RECHECK_SECONDS


def _write_and_delete(connection: sa.Connection, size: int) -> None:
    name = f"probe {os.urandom(8).hex()}"
    connection.execute(settings.insert(), {"name": name, "value": os.urandom(size // 2).hex()})
    connection.execute(settings.delete().where(settings.c.name == name))
