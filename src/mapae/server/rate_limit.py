"""Each user's requests in a minute, over all servers."""

import time
from dataclasses import dataclass

from mapae.errors import Busy
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.values import Json

REPORTS = 20
"""A server adds to the shared count once in each such part of the limit, not on every request."""


class RateLimitExceeded(Busy):
    def __init__(self, limit: int) -> None:
        super().__init__(f"A user may make {limit:,} requests a minute.")
        self.seconds = 60 - int(time.time() % 60)


@dataclass
class Count:
    known: int = 0
    unreported: int = 0


class RateLimiter:
    def __init__(self, journal: Journal, limit: int) -> None:
        self._shared = EncryptedKV(journal, "requests")
        self._limit = limit
        self._minute = 0
        self._counts: dict[str, Count] = {}

    async def admit(self, user: str) -> None:
        minute = int(time.time() // 60)
        if minute != self._minute:
            self._minute, self._counts = minute, {}
        count = self._counts.setdefault(user, Count())
        if count.known >= self._limit:
            raise RateLimitExceeded(self._limit)
        count.known += 1
        count.unreported += 1
        if count.unreported * REPORTS < self._limit:
            return
        new, count.unreported = count.unreported, 0

        def add(stored: Json) -> Json:
            then, total = stored or (minute, 0)
            # Another server's clock may be a little ahead.
            return [then, total + new] if 0 <= then - minute <= 1 else [minute, new]

        _, total = await self._shared.update(user, add)
        count.known = max(count.known, total + count.unreported)
        if total > self._limit:
            raise RateLimitExceeded(self._limit)
