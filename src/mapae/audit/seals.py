"""Seals: signed records of each run's latest event, kept as write-once files in a folder.

`Sealer` writes them, and `SealChecker` compares a run with them before it is advanced.
"""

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
from pydantic import AwareDatetime, Field, ValidationError

from mapae.audit.database import get_setting, set_setting
from mapae.config import Config
from mapae.errors import StorageError, Tampered
from mapae.journal import clock
from mapae.journal.database import Database
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.security.keys import write_durably
from mapae.journal.tables import IS_CONFIG_RECORD, events, runs
from mapae.values import Frozen

CLOCK_SKEW = timedelta(minutes=5)
"""How far the clocks of two machines may differ."""

_SIGNATURE = b',"signature":'


class SignedLine(Frozen):
    """A line of JSON whose last field is a signature over the bytes before it."""

    def sign(self, key: Ed25519PrivateKey) -> bytes:
        body = self.model_dump_json().encode()[:-1]
        return body + _SIGNATURE + json.dumps(key.sign(body).hex()).encode() + b"}"

    @classmethod
    def read(cls, line: bytes, key: Ed25519PublicKey | None, description: str) -> Self:
        body, _, signature = line.rpartition(_SIGNATURE)
        try:
            if key:
                key.verify(bytes.fromhex(signature.strip(b'"}').decode()), body)
            return cls.model_validate_json(body + b"}")
        except (InvalidSignature, ValidationError, ValueError):
            raise Tampered(f"{description} was edited, or was signed with another key.") from None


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
    """Conversations that a person deleted. The memories made in them were deleted too."""
    restored: int | None = None
    """After a restore, the backup's last seal. Earlier heads are void, and are sealed again."""
    excerpt_of: str = Field("", exclude_if=lambda original: not original)
    """In one tenant's export, the hash of the seal from which other runs were left out."""


def line_hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()


class SealFolder:
    """The seal files: one per seal, in subfolders of a thousand."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, number: int) -> Path:
        return self.path / f"{number // 1000:06}" / f"{number:09}.json"

    def last(self) -> int:
        for subfolder in sorted(self.path.glob("[0-9]" * 6), reverse=True):
            if names := [file.stem for file in subfolder.glob("[0-9]" * 9 + ".json")]:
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
        """Read a seal without checking its signature. Return None if it is missing or malformed."""
        try:
            return Seal.read(self.line(number) or b"", None, "")
        except Tampered:
            return None

    def first_since(self, moment: datetime, last: int) -> int:
        """Return the number of the first seal that could cover a run started at `moment`."""

        def is_late_enough(number: int) -> bool:
            seal = self.peek(number)
            return seal is None or seal.at >= moment - CLOCK_SKEW

        return 1 + bisect_left(range(1, last + 1), True, key=is_late_enough)

    def add(self, number: int, line: bytes) -> None:
        """Write a seal atomically. Fail if that number already exists."""
        file = self.file(number)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_durably(file, line + b"\n", os.link)
            file.chmod(0o444)
        except OSError as error:
            raise StorageError(f"Seal {number} cannot be written: {error}.") from error


def seal_folder(config: Config, database: Database) -> SealFolder:
    path = config.audit.seals
    return SealFolder(config.path(path) if path else database.folder / "seals")


SIGNING_KEY = "signing"
HEADS_PER_SEAL = 5000

_UNSEALED = sa.select(runs.c.id, runs.c.seq, runs.c.hash).where(runs.c.unsealed == sa.true())
# A config's record waits for the next event, so that a command that only reads writes no seal. One
# in a new folder would clash with the seals of a backup restored there.
_DUE = _UNSEALED.where(~IS_CONFIG_RECORD)


class LastSeal(Frozen):
    """The database's record of the last seal, which reveals a seal removed from the folder."""

    number: int = 0
    hash: str = ""
    at: datetime | None = None


class SealState(Frozen):
    number: int
    at: datetime | None
    unsealed: int
    """How many runs have events that are due to be sealed."""
    in_folder: bool


def last_seal(connection: sa.Connection) -> LastSeal:
    return LastSeal.model_validate_json(get_setting(connection, "seal") or "{}")


class Sealer:
    """Writes seals. The file is written before the commit, so a crash can only seal a run twice."""

    def __init__(self, journal: Journal, folder: SealFolder) -> None:
        self.journal = journal
        self.folder = folder
        self._key: Ed25519PrivateKey | None = None

    async def key(self) -> Ed25519PrivateKey:
        """Return the signing key.

        A new key is committed before it signs anything, because a seal's file survives a
        rolled-back transaction.
        """
        if self._key is None:
            make = partial(self.journal.keys.get_or_make, name=SIGNING_KEY)
            secret = await self.journal.database.write(make, serial=True)
            self._key = Ed25519PrivateKey.from_private_bytes(secret)
        return self._key

    async def seal(self, min_interval: float = 0) -> None:
        """Seal new events, unless any process sealed in the last `min_interval` seconds."""

        def is_due(connection: sa.Connection) -> bool:
            if not connection.execute(_DUE.limit(1)).first():
                return False
            if self.journal.rollback_guard.is_ahead(connection):
                return False  # the restore must see which seal was this journal's last
            at = last_seal(connection).at
            return at is None or abs(time.time() - at.timestamp()) >= min_interval

        database = self.journal.database
        if await database.read(is_due):
            await self.key()
            more = await database.write(lambda c: is_due(c) and self.seal_heads(c), serial=True)
            while more:
                more = await database.write(self.seal_heads, serial=True)
            await self.journal.rollback_guard.save()

    def seal_heads(self, connection: sa.Connection) -> bool:
        """Seal one batch of runs, inside a serial transaction. Return True if more may remain."""
        query = _UNSEALED.limit(HEADS_PER_SEAL).with_for_update(skip_locked=True)
        heads = {row.id: (row.seq, row.hash.hex()) for row in connection.execute(query)}
        if heads:
            connection.execute(runs.update().where(runs.c.id.in_(heads)).values(unsealed=False))
            self.write(connection, heads=heads)
        return len(heads) == HEADS_PER_SEAL

    def write(self, connection: sa.Connection, **fields: Any) -> None:
        """Write the next seal. Call it after `key()`, as the last step of a serial transaction."""
        assert self._key
        recorded, in_folder = last_seal(connection), self.folder.last()
        number, previous = recorded.number, recorded.hash
        if in_folder > number:
            number, previous = in_folder, line_hash(self.folder.line(in_folder) or b"")
        # Seals are found by time, so none is dated before a run that it covers.
        seal = Seal(
            number=number + 1, at=clock.latest_time(connection), previous=previous, **fields
        )
        line = seal.sign(self._key)
        latest = LastSeal(number=seal.number, hash=line_hash(line), at=seal.at)
        set_setting(connection, "seal", latest.model_dump_json())
        self.journal.rollback_guard.count(connection)
        self.folder.add(seal.number, line)

    def state(self, connection: sa.Connection) -> SealState:
        # Reads are not snapshots. Count first, so that a count of 0 never comes with an older seal.
        unsealed = connection.scalar(sa.select(sa.func.count()).select_from(_DUE.subquery()))
        recorded = last_seal(connection)
        in_folder = not recorded.number or self.folder.file(recorded.number).exists()
        return SealState(
            number=recorded.number, at=recorded.at, unsealed=unsealed or 0, in_folder=in_folder
        )


MAX_CACHED_RUNS = 100_000

SealedHead = tuple[int, int, str]
"""A seal's number, with the seq and hash that it records for a run."""


class SealChecker:
    """Detects a run that was truncated or rewritten after it was sealed.

    It reads the folder, because anyone who can truncate a run can also edit the database's record
    of seals. Each seal is read once, and only back to the start of the oldest run checked.
    """

    def __init__(self, journal: Journal, folder: SealFolder) -> None:
        self._journal = journal
        self._folder = folder
        self._lock = threading.Lock()
        self._heads: dict[str, list[SealedHead]] = {}
        self._newest = 0
        self._unread = 0
        """The number of the newest old seal that has not been read yet."""
        self._since: datetime | None = None

    async def check(self, log: RunLog) -> None:
        if not log.seq:
            raise Tampered(f"The events of run {log.id} were removed.")
        if (heads := self._heads_if_read(log.id, log.state.started.at)) is None:
            heads = await asyncio.to_thread(self._sealed_heads, log.id, log.state.started.at)
        if not heads:
            return
        if any(seq > log.seq for _, seq, _ in heads):
            await log.refresh()  # a vote may have been added and sealed since it was loaded
        query = sa.select(events.c.seq, events.c.hash).where(
            events.c.run == log.id, events.c.seq.in_([seq for _, seq, _ in heads])
        )
        rows = await self._journal.database.lookup(lambda c: c.execute(query).all())
        stored = {row.seq: row.hash.hex() for row in rows if row.seq <= log.seq}
        for number, seq, hash in heads:
            if stored.get(seq) != hash:
                raise Tampered(
                    f"Run {log.id} is behind seal {number}, so it is not advanced. "
                    "See `mapae audit verify`."
                )

    def _heads_if_read(self, run: str, started: datetime) -> list[SealedHead] | None:
        """Return None if a seal must be read first, which is work for a thread."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            next_seal = self._folder.file(self._newest + 1) if self._newest else self._folder.path
            is_behind = next_seal.exists()
            return None if is_behind or self._needs_older(started) else [*self._heads.get(run, ())]
        finally:
            self._lock.release()

    def _needs_older(self, started: datetime) -> bool:
        return bool(self._unread) and (self._since is None or self._since >= started - CLOCK_SKEW)

    def _sealed_heads(self, run: str, started: datetime) -> list[SealedHead]:
        with self._lock:
            if not self._newest or len(self._heads) > MAX_CACHED_RUNS:
                self._heads, self._since = {}, None
                self._newest = self._unread = self._folder.last()
            while self._folder.file(self._newest + 1).exists():
                self._newest += 1
                self._read(self._newest, is_new=True)
            while self._needs_older(started):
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
