"""Keeps what is costly to rebuild about the memories of recent users."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

from mapae.journal.cache import IDLE_SECONDS

MAX_USERS, MAX_ENTRIES = 200, 10_000

T = TypeVar("T")


class MemoryCache(Generic[T]):
    """Its caller must check that an item is still current."""

    def __init__(self) -> None:
        self._items: dict[Hashable, tuple[T, int, asyncio.TimerHandle]] = {}
        """Each item with its number of entries and its expiry, least recently used first."""

    def get(self, key: Hashable) -> T | None:
        return self._items[key][0] if key in self._items else None

    def put(self, key: Hashable, item: T, entries: int) -> None:
        self.remove(key)
        # A timer, so that an idle server also drops what another process has erased.
        expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.remove, key)
        self._items[key] = item, entries, expiry
        self._trim()

    def remove(self, key: Hashable) -> None:
        if found := self._items.pop(key, None):
            found[2].cancel()

    def clear(self) -> None:
        for key in list(self._items):
            self.remove(key)

    def _trim(self) -> None:
        total = sum(entries for _, entries, _ in self._items.values())
        for key, (_, entries, _) in list(self._items.items()):
            if total <= MAX_ENTRIES and len(self._items) <= MAX_USERS:
                return
            self.remove(key)
            total -= entries
