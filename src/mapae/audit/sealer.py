"""Write seals. The file comes before the commit, so a crash only seals a run twice."""

import time
from datetime import datetime
from functools import partial
from typing import Any

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mapae.audit.seals import Folder, Seal, hash_of
from mapae.audit.storage import set_setting, setting
from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.journal.tables import runs
from mapae.values import Frozen

SIGNING = "signing"
HEADS_PER_SEAL = 5000

_UNSEALED = sa.select(runs.c.id, runs.c.seq, runs.c.hash).where(runs.c.unsealed == sa.true())


class Latest(Frozen):
    """What the database knows of the last seal. It shows that one has left the folder."""

    number: int = 0
    hash: str = ""
    at: datetime | None = None


class SealState(Frozen):
    number: int
    at: datetime | None
    unsealed: int
    """How many runs have events that no seal covers yet."""
    in_folder: bool


def latest(connection: sa.Connection) -> Latest:
    return Latest.model_validate_json(setting(connection, "seal") or "{}")


class Sealer:
    def __init__(self, journal: Journal, folder: Folder) -> None:
        self.journal = journal
        self.folder = folder
        self._key: Ed25519PrivateKey | None = None

    async def key(self) -> Ed25519PrivateKey:
        """It is committed before it signs, since a seal's file outlives a failed transaction."""
        if self._key is None:
            make = partial(self.journal.keys.get_or_make, name=SIGNING)
            secret = await self.journal.database.write(make, serial=True)
            self._key = Ed25519PrivateKey.from_private_bytes(secret)
        return self._key

    async def seal(self, unless_within: float = 0) -> None:
        """Seal what is new, unless any process has sealed within so many seconds."""

        def is_due(connection: sa.Connection) -> bool:
            if not connection.execute(_UNSEALED.limit(1)).first():
                return False
            if self.journal.mark.is_ahead(connection):
                return False  # the restore needs to know which seal was this journal's last
            at = latest(connection).at
            return at is None or abs(time.time() - at.timestamp()) >= unless_within

        database = self.journal.database
        if await database.read(is_due):
            await self.key()
            more = await database.write(lambda c: is_due(c) and self.seal_heads(c), serial=True)
            while more:
                more = await database.write(self.seal_heads, serial=True)
            await self.journal.mark.save()

    def seal_heads(self, connection: sa.Connection) -> bool:
        """Inside a serial transaction. True if there may be more."""
        query = _UNSEALED.limit(HEADS_PER_SEAL).with_for_update(skip_locked=True)
        heads = {row.id: (row.seq, row.hash.hex()) for row in connection.execute(query)}
        if heads:
            connection.execute(runs.update().where(runs.c.id.in_(heads)).values(unsealed=False))
            self.write(connection, heads=heads)
        return len(heads) == HEADS_PER_SEAL

    def write(self, connection: sa.Connection, **says: Any) -> None:
        """Inside a serial transaction, as its last step, and after `key`."""
        assert self._key
        known, in_folder = latest(connection), self.folder.last()
        number, previous = known.number, known.hash
        if in_folder > number:
            number, previous = in_folder, hash_of(self.folder.line(in_folder) or b"")
        seal = Seal(number=number + 1, at=now(), previous=previous, **says)
        line = seal.sign(self._key)
        mark = Latest(number=seal.number, hash=hash_of(line), at=seal.at)
        set_setting(connection, "seal", mark.model_dump_json())
        self.journal.mark.count(connection)
        self.folder.add(seal.number, line)

    def state(self, connection: sa.Connection) -> SealState:
        known = latest(connection)
        unsealed = connection.scalar(sa.select(sa.func.count()).select_from(_UNSEALED.subquery()))
        in_folder = not known.number or self.folder.file(known.number).exists()
        return SealState(
            number=known.number, at=known.at, unsealed=unsealed or 0, in_folder=in_folder
        )
