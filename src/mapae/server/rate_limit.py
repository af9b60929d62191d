"""Limits each user's requests per minute, across all servers that share the journal."""

import time
from dataclasses import dataclass

from mapae.errors import Busy, Cause
from mapae.runtime import Store
from mapae.values import Json

SYNCS_PER_LIMIT = 20
"""To save writes, a server updates the shared count once per 1/20 of the limit."""


class RateLimitExceeded(Busy):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"You have reached the limit of {limit:,} requests a minute.",
            cause=Cause.of("rate_limit", limit=f"{limit:,}"),
        )
        self.seconds = 60 - int(time.time() % 60)


@dataclass
class _RequestCount:
    known: int = 0
    unsynced: int = 0


class RateLimiter:
    def __init__(self, store: Store, limit: int) -> None:
        self._shared = store.namespace("requests")
        self._limit = limit
        self._minute = 0
        self._counts: dict[str, _RequestCount] = {}

    async def admit(self, user: str) -> None:
        """Count one request, and raise `RateLimitExceeded` if the user is over the limit."""
        minute = int(time.time() // 60)
        if minute != self._minute:
            self._minute, self._counts = minute, {}
        count = self._counts.setdefault(user, _RequestCount())
        if count.known >= self._limit:
            raise RateLimitExceeded(self._limit)
        count.known += 1
        count.unsynced += 1
        if count.unsynced * SYNCS_PER_LIMIT < self._limit:
            return
        new, count.unsynced = count.unsynced, 0

        def add(stored: Json) -> Json:
            stored_minute, total = stored or (minute, 0)
            # Another server's clock may be a little ahead.
            return (
                [stored_minute, total + new] if 0 <= stored_minute - minute <= 1 else [minute, new]
            )

        _, total = await self._shared.update(user, add)
        count.known = max(count.known, total + count.unsynced)
        if total > self._limit:
            raise RateLimitExceeded(self._limit)
