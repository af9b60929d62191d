"""An encrypted key-value store for data that belongs to no run: tokens, memories and chunks."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping

import sqlalchemy as sa

from mapae.journal.database import execute_raw
from mapae.journal.journal import Journal
from mapae.journal.security.keys import Cipher, destroy, records_key
from mapae.journal.tables import records
from mapae.values import Json

BATCH = 500

_ALL = sa.select(records.c.id, records.c.value).where(records.c.space == sa.bindparam("space"))
_ONE = _ALL.where(records.c.id == sa.bindparam("id"))


class EncryptedKV:
    """One namespace of JSON values, with its own key. Names are stored as keyed digests."""

    def __init__(self, journal: Journal, space: str) -> None:
        self._journal = journal
        self._space = space
        self._key_name = records_key(space)
        self._mine = records.c.space == space

    async def get(self, name: str) -> Json:
        return (await self.items([name])).get(name)

    async def items(self, names: Iterable[str] | None = None) -> dict[str, Json]:
        """Return the named records, or all of them."""
        wanted = None if names is None else list(names)
        database = self._journal.database
        read = database.read if wanted and len(wanted) > 1 else database.lookup
        return await read(lambda connection: self._read(connection, wanted))

    async def put(self, values: Mapping[str, Json]) -> None:
        """Store these in one transaction. `None` deletes."""
        await self._journal.database.write(lambda c: self.write(c, values), serial=True)

    async def update(self, name: str, change: Callable[[Json], Json]) -> Json:
        """Atomically read, change and store one record. Returns the new value."""
        return (await self.swap(name, change))[1]

    async def swap(self, name: str, change: Callable[[Json], Json]) -> tuple[Json, Json]:
        """Like `update`, but return both the old and the new value."""

        def swap(connection: sa.Connection) -> tuple[Json, Json]:
            before = self._read(connection, [name]).get(name)
            self.write(connection, {name: (after := change(before))})
            return before, after

        return await self._journal.database.write(swap, serial=True)

    def read(self, connection: sa.Connection, name: str) -> Json:
        """Like `get`, inside a transaction."""
        return self._read(connection, [name]).get(name)

    def destroy(self, connection: sa.Connection) -> None:
        """Delete every record and the namespace's key, inside a transaction."""
        destroy(connection, [self._key_name])

    def _read(self, connection: sa.Connection, names: list[str] | None) -> dict[str, Json]:
        key = self._journal.keys.get(connection, self._key_name)
        if key is None:
            return {}
        cipher, what = Cipher(key), f"A record of {self._space}"
        return dict(
            json.loads(cipher.decrypt(value, id.encode(), what))
            for id, value in self._rows(connection, names)
        )

    def _rows(
        self, connection: sa.Connection, names: list[str] | None
    ) -> Iterator[tuple[str, bytes]]:
        if names is None:
            yield from execute_raw(connection, _ALL, {"space": self._space})
        elif len(names) == 1:  # every request reads its token this way
            row = {"space": self._space, "id": self._id(names[0])}
            yield from execute_raw(connection, _ONE, row).fetchall()
        else:
            for chosen in self._batches(names):
                query = sa.select(records.c.id, records.c.value).where(chosen)
                yield from connection.execute(query)

    def write(self, connection: sa.Connection, values: Mapping[str, Json]) -> None:
        """Like `put`, inside a serial transaction."""
        cipher = Cipher(self._journal.keys.get_or_make(connection, self._key_name))
        for chosen in self._batches(values):
            connection.execute(records.delete().where(chosen))
        rows = []
        for name, value in values.items():
            if value is not None:
                id = self._id(name)
                plain = json.dumps([name, value], ensure_ascii=False).encode(errors="replace")
                rows.append(
                    {"space": self._space, "id": id, "value": cipher.encrypt(plain, id.encode())}
                )
        if rows:
            connection.execute(records.insert(), rows)

    def _batches(self, names: Iterable[str]) -> list[sa.ColumnElement[bool]]:
        ids = [self._id(name) for name in names]
        starts = range(0, len(ids), BATCH)
        return [self._mine & records.c.id.in_(ids[start : start + BATCH]) for start in starts]

    def _id(self, name: str) -> str:
        return self._journal.digest(self._space, name)
