"""Keeps what is costly to rebuild about the memories of recent users."""

import time
from collections.abc import Hashable
from typing import Generic, TypeVar

MAX_USERS, MAX_ENTRIES = 200, 10_000
IDLE_SECONDS = 900

T = TypeVar("T")


class MemoryCache(Generic[T]):
    """Its caller must check that an item is still current."""

    def __init__(self) -> None:
        self._items: dict[Hashable, tuple[T, int, float]] = {}
        """Each item with its number of entries and its last use, least recently used first."""

    def get(self, key: Hashable) -> T | None:
        self._trim()
        return self._items[key][0] if key in self._items else None

    def put(self, key: Hashable, item: T, entries: int) -> None:
        self.remove(key)
        self._items[key] = item, entries, time.monotonic()
        self._trim()

    def remove(self, key: Hashable) -> None:
        self._items.pop(key, None)

    def clear(self) -> None:
        self._items.clear()

    def _trim(self) -> None:
        total = sum(entries for _, entries, _ in self._items.values())
        for key, (_, entries, used) in list(self._items.items()):
            is_idle = used < time.monotonic() - IDLE_SECONDS
            if not (is_idle or total > MAX_ENTRIES or len(self._items) > MAX_USERS):
                return
            self.remove(key)
            total -= entries
