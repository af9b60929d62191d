"""Detects that the journal was rolled back, as by restoring a copy of the data folder.

The database counts its changes and seals. The "mark" is the highest committed count. It is kept
outside the data folder as the name of an empty file, so processes need no lock to raise it.
"""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from mapae.errors import StorageError
from mapae.journal.database import Database, execute_raw
from mapae.journal.security.folders import make_private, marks_folder
from mapae.journal.security.keys import sync_folder
from mapae.journal.tables import settings

BEHIND = "The journal is behind its mark: an earlier copy of it was put back."

_COUNT = sa.select(settings.c.value).where(settings.c.name == "mark")
_SET = settings.update().where(settings.c.name == "mark")
_ADD = settings.insert()


class RollbackGuard:
    def __init__(self, database: Database, digest: Callable[..., str]) -> None:
        self._database = database
        marks = marks_folder(database.folder, database.key_file)
        # A trial restore in another folder may use the same key, and has a mark of its own.
        self.folder = marks / digest("mark", os.path.relpath(database.folder, marks))
        self._has_failed = False

    def is_ahead(self, connection: sa.Connection) -> bool:
        """Return whether the mark is ahead of the database. Read it first: it is written last."""
        return max(self._saved(), default=0) > _count(connection)

    def count(self, connection: sa.Connection) -> None:
        """Increment the count in a serial transaction, or raise if the journal was rolled back."""
        if max(self._saved(), default=0) > (count := _count(connection)):
            raise StorageError(f"{BEHIND} Nothing is changed until that is recorded as a restore.")
        _set_count(connection, count + 1)

    def catch_up(self, connection: sa.Connection) -> None:
        """Raise the count to the mark, in the serial transaction that records a restore."""
        _set_count(connection, max([*self._saved(), _count(connection)]))

    async def save(self) -> None:
        """Write the mark. Call this after a counted transaction, and before its change is sent."""
        count = await self._database.lookup(_count)
        try:
            await asyncio.to_thread(self._write, count)
        except OSError as error:
            if not self._has_failed:
                logging.getLogger("mapae").error(
                    "The journal's mark cannot be written, so an earlier copy of the data folder "
                    "would be taken for the current one. Make %s a writable folder (%s).",
                    self.folder.parent.parent,
                    error.strerror,
                )
            self._has_failed = True

    def _saved(self) -> list[int]:
        with suppress(OSError):  # `save` reports a folder that cannot be used
            return [int(file.name) for file in self.folder.iterdir() if file.name.isdecimal()]
        return []

    def _write(self, count: int) -> None:
        if not (saved := self._saved()):
            make_private(self.folder.parent)
            self.folder.mkdir(exist_ok=True)
            sync_folder(self.folder.parent)
        (self.folder / str(count)).touch()
        sync_folder(self.folder)
        for earlier in sorted(saved)[:-1]:  # the last stays, for whoever is listing them now
            (self.folder / str(earlier)).unlink(missing_ok=True)


def _count(connection: sa.Connection) -> int:
    return max((int(value) for (value,) in execute_raw(connection, _COUNT, {})), default=0)


def _set_count(connection: sa.Connection, count: int) -> None:
    if not execute_raw(connection, _SET, {"value": str(count)}).rowcount:
        execute_raw(connection, _ADD, {"name": "mark", "value": str(count)})
