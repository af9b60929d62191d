"""A seal, and the folder that holds them: one signed line a file, each written once."""

import asyncio
import hashlib
import json
import os
import threading
import time
from bisect import bisect_left
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import sqlalchemy as sa
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import AwareDatetime, ValidationError

from mapae.audit.database import get_setting, set_setting
from mapae.config import Config
from mapae.errors import StorageError, Tampered
from mapae.journal.database import Database
from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.security.keys import write_durably
from mapae.journal.tables import events, runs
from mapae.values import Frozen

CLOCK_SKEW = timedelta(minutes=5)
"""How far the clocks of two machines may differ."""

_SIGNATURE = b',"signature":'


class SignedLine(Frozen):
    """One line of JSON. Its last field signs the bytes before it."""

    def sign(self, key: Ed25519PrivateKey) -> bytes:
        body = self.model_dump_json().encode()[:-1]
        return body + _SIGNATURE + json.dumps(key.sign(body).hex()).encode() + b"}"

    @classmethod
    def read(cls, line: bytes, key: Ed25519PublicKey | None, what: str) -> Self:
        body, _, signature = line.rpartition(_SIGNATURE)
        try:
            if key:
                key.verify(bytes.fromhex(signature.strip(b'"}').decode()), body)
            return cls.model_validate_json(body + b"}")
        except (InvalidSignature, ValidationError, ValueError):
            raise Tampered(f"{what} was edited, or was signed with another key.") from None


class Seal(SignedLine):
    type: Literal["seal"] = "seal"
    format: Literal[1] = 1
    number: int
    at: AwareDatetime
    previous: str
    heads: dict[str, tuple[int, str]] = {}
    """The seq and the hash of the last event of each run that changed."""
    removed: list[str] = []
    """The runs that retention removed."""
    erased: list[str] = []
    """The names of the keys that were destroyed."""
    deleted: list[str] = []
    """The conversations that a person deleted, so that the memories made in them went too."""
    restored: int | None = None
    """The last seal of a backup that was restored. All earlier heads are void, and come again."""


def line_hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()


class SealFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, number: int) -> Path:
        return self.path / f"{number // 1000:06}" / f"{number:09}.json"

    def last(self) -> int:
        for thousand in sorted(self.path.glob("[0-9]" * 6), reverse=True):
            if names := [file.stem for file in thousand.glob("[0-9]" * 9 + ".json")]:
                return int(max(names))
        return 0

    def line(self, number: int) -> bytes | None:
        try:
            return self.file(number).read_bytes().strip()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StorageError(f"Seal {number} cannot be read: {error}.") from error

    def peek(self, number: int) -> Seal | None:
        """Without checking it. A seal that is missing or broken is for `verify` to name."""
        try:
            return Seal.read(self.line(number) or b"", None, "")
        except Tampered:
            return None

    def first_since(self, moment: datetime, last: int) -> int:
        """No earlier seal can name a run that started at that moment."""

        def is_late_enough(number: int) -> bool:
            seal = self.peek(number)
            return seal is None or seal.at >= moment - CLOCK_SKEW

        return 1 + bisect_left(range(1, last + 1), True, key=is_late_enough)

    def add(self, number: int, line: bytes) -> None:
        """Whole or not at all, and never in place of another."""
        file = self.file(number)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_durably(file, line + b"\n", os.link)
            file.chmod(0o444)
        except OSError as error:
            raise StorageError(f"Seal {number} cannot be written: {error}.") from error


def seal_folder(config: Config, database: Database) -> SealFolder:
    named = config.audit.seals
    return SealFolder(config.path(named) if named else database.folder / "seals")


SIGNING_KEY = "signing"
HEADS_PER_SEAL = 5000

_UNSEALED = sa.select(runs.c.id, runs.c.seq, runs.c.hash).where(runs.c.unsealed == sa.true())


class LastSeal(Frozen):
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


def last_seal(connection: sa.Connection) -> LastSeal:
    return LastSeal.model_validate_json(get_setting(connection, "seal") or "{}")


class Sealer:
    def __init__(self, journal: Journal, folder: SealFolder) -> None:
        self.journal = journal
        self.folder = folder
        self._key: Ed25519PrivateKey | None = None

    async def key(self) -> Ed25519PrivateKey:
        """It is committed before it signs, since a seal's file outlives a failed transaction."""
        if self._key is None:
            make = partial(self.journal.keys.get_or_make, name=SIGNING_KEY)
            secret = await self.journal.database.write(make, serial=True)
            self._key = Ed25519PrivateKey.from_private_bytes(secret)
        return self._key

    async def seal(self, unless_within: float = 0) -> None:
        """Seal what is new, unless any process has sealed within so many seconds."""

        def is_due(connection: sa.Connection) -> bool:
            if not connection.execute(_UNSEALED.limit(1)).first():
                return False
            if self.journal.rollback_guard.is_ahead(connection):
                return False  # the restore needs to know which seal was this journal's last
            at = last_seal(connection).at
            return at is None or abs(time.time() - at.timestamp()) >= unless_within

        database = self.journal.database
        if await database.read(is_due):
            await self.key()
            more = await database.write(lambda c: is_due(c) and self.seal_heads(c), serial=True)
            while more:
                more = await database.write(self.seal_heads, serial=True)
            await self.journal.rollback_guard.save()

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
        known, in_folder = last_seal(connection), self.folder.last()
        number, previous = known.number, known.hash
        if in_folder > number:
            number, previous = in_folder, line_hash(self.folder.line(in_folder) or b"")
        seal = Seal(number=number + 1, at=now(), previous=previous, **says)
        line = seal.sign(self._key)
        mark = LastSeal(number=seal.number, hash=line_hash(line), at=seal.at)
        set_setting(connection, "seal", mark.model_dump_json())
        self.journal.rollback_guard.count(connection)
        self.folder.add(seal.number, line)

    def state(self, connection: sa.Connection) -> SealState:
        known = last_seal(connection)
        unsealed = connection.scalar(sa.select(sa.func.count()).select_from(_UNSEALED.subquery()))
        in_folder = not known.number or self.folder.file(known.number).exists()
        return SealState(
            number=known.number, at=known.at, unsealed=unsealed or 0, in_folder=in_folder
        )


MAX_CACHED_RUNS = 100_000

SealedHead = tuple[int, int, str]
"""A seal's number, and the seq and the hash that it gives."""


class SealChecker:
    """It asks the folder, since whoever can cut a run can also edit the database's own notes.

    Each seal is read once, and only as far back as the oldest run asked about began.
    """

    def __init__(self, journal: Journal, folder: SealFolder) -> None:
        self._journal = journal
        self._folder = folder
        self._lock = threading.Lock()
        self._heads: dict[str, list[SealedHead]] = {}
        self._newest = 0
        self._unread = 0
        """The newest of the older seals that are not read yet."""
        self._since: datetime | None = None

    async def check(self, log: RunLog) -> None:
        if not log.seq:
            raise Tampered(f"The events of run {log.id} were removed.")
        heads = await asyncio.to_thread(self._heads_of, log.id, log.state.started.at)
        if not heads:
            return
        if any(seq > log.seq for _, seq, _ in heads):
            await log.refresh()  # a vote may have come, and been sealed, since it was read
        query = sa.select(events.c.seq, events.c.hash).where(
            events.c.run == log.id, events.c.seq.in_([seq for _, seq, _ in heads])
        )
        rows = await self._journal.database.read(lambda c: c.execute(query).all())
        stored = {row.seq: row.hash.hex() for row in rows if row.seq <= log.seq}
        for number, seq, hash in heads:
            if stored.get(seq) != hash:
                raise Tampered(
                    f"Run {log.id} is behind seal {number}, so it is not advanced. "
                    "See `mapae audit verify`."
                )

    def _heads_of(self, run: str, started: datetime) -> list[SealedHead]:
        with self._lock:
            if not self._newest or len(self._heads) > MAX_CACHED_RUNS:
                self._heads, self._since = {}, None
                self._newest = self._unread = self._folder.last()
            while self._folder.file(self._newest + 1).exists():
                self._newest += 1
                self._read(self._newest, is_new=True)
            while self._unread and (self._since is None or self._since >= started - CLOCK_SKEW):
                self._unread -= 1
                self._read(self._unread + 1, is_new=False)
            return list(self._heads.get(run, ()))

    def _read(self, number: int, *, is_new: bool) -> None:
        if (seal := self._folder.peek(number)) is None:
            return
        if seal.restored is not None:
            self._unread = 0
            if is_new:
                self._heads = {}
        if not is_new:
            self._since = seal.at
        for run, head in seal.heads.items():
            self._heads.setdefault(run, []).append((number, *head))
