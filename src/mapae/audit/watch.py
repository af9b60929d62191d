"""Before a run is advanced: is it still all that its seals say it is?"""

import asyncio
import threading
from datetime import datetime

import sqlalchemy as sa

from mapae.audit.seals import CLOCK_SKEW, Folder
from mapae.errors import Tampered
from mapae.journal.journal import Journal
from mapae.journal.log import RunLog
from mapae.journal.tables import events

MAX_RUNS_REMEMBERED = 100_000

Head = tuple[int, int, str]
"""A seal's number, and the seq and the hash that it gives."""


class Watch:
    """It asks the folder, since whoever can cut a run can also edit the database's own notes.

    Each seal is read once, and only as far back as the oldest run asked about began.
    """

    def __init__(self, journal: Journal, folder: Folder) -> None:
        self._journal = journal
        self._folder = folder
        self._lock = threading.Lock()
        self._heads: dict[str, list[Head]] = {}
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

    def _heads_of(self, run: str, started: datetime) -> list[Head]:
        with self._lock:
            if not self._newest or len(self._heads) > MAX_RUNS_REMEMBERED:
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
