"""Keeps the decrypted parts of recent conversations in memory, so a turn reads only what is new.

Nothing here is trusted on its own. Each use first reads the conversation's key, the count of its
masked values and its runs' last hashes from the database.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from mapae.journal.events import ToolResult
from mapae.journal.pii_values import PiiValues
from mapae.journal.security.hash_chain import StoredEvent
from mapae.journal.security.keys import Cipher
from mapae.journal.state import RunState

MAX_CONVERSATIONS = 500
MAX_BYTES = 200_000_000
MAX_RUNS = 120
"""For each conversation. It must be more than a run's history."""
IDLE_SECONDS = 600
TRIM_SECONDS = 30
LARGE_BYTES = 100_000

# Estimates of the memory used, indexes included.
_BYTES_PER_STORED_BYTE = 8
_BYTES_PER_PII_VALUE = 500


@dataclass(frozen=True)
class CachedRun:
    hash: bytes
    state: RunState
    """It is shared by later runs, so it must not be changed."""
    stored_bytes: int


class Conversation:
    """What the runs of one conversation share in this process."""

    def __init__(self, id: str, key: bytes | None, trim: Callable[[], None] = lambda: None) -> None:
        """`trim` is called when something large is added."""
        self.id, self.key, self._trim = id, key, trim
        self.cipher = Cipher(key) if key else None
        self.pii_values = PiiValues(id, self.cipher)
        self.runs: dict[str, CachedRun] = {}
        self.large_results: dict[bytes, ToolResult] = {}
        """The large results that this process recorded, by their events' hashes."""
        self.stored_bytes = 0
        self.used_at = time.monotonic()

    @property
    def memory(self) -> int:
        values = len(self.pii_values) * _BYTES_PER_PII_VALUE
        return self.stored_bytes * _BYTES_PER_STORED_BYTE + values

    def add_run(self, id: str, state: RunState, rows: Sequence[StoredEvent]) -> CachedRun:
        size = sum(row.size for row in rows if row.hash not in self.large_results)
        self._remove_run(id)
        self.runs[id] = run = CachedRun(rows[-1].hash, state, size)
        if len(self.runs) > MAX_RUNS:
            self._remove_run(next(iter(self.runs)))
        self._grow(size)
        return run

    def add_result(self, result: ToolResult, row: StoredEvent) -> None:
        if row.size > LARGE_BYTES:
            self.large_results[row.hash] = result
            self._grow(row.size)

    def _grow(self, stored_bytes: int) -> None:
        self.stored_bytes += stored_bytes
        if stored_bytes > LARGE_BYTES:
            self._trim()

    def _remove_run(self, id: str) -> None:
        if run := self.runs.pop(id, None):
            self.stored_bytes -= run.stored_bytes


class ConversationCache:
    """Drops the conversations that were used longest ago. Any thread may call it."""

    def __init__(self) -> None:
        self._entries: dict[str, Conversation] = {}
        self._lock = threading.Lock()
        self._trim_regularly()

    def close(self) -> None:
        self._timer.cancel()
        self.clear()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def get(self, id: str, key: bytes | None) -> Conversation:
        """Return the conversation that has this key. Its masked values may be out of date."""
        with self._lock:
            entry = self._entries.pop(id, None)
            if entry is None or entry.key != key:
                entry = Conversation(id, key, self.trim)
            if key:
                entry.used_at, self._entries[id] = time.monotonic(), entry
            if len(self._entries) > MAX_CONVERSATIONS:
                del self._entries[next(iter(self._entries))]
            return entry

    def with_values(
        self, connection: sa.Connection, id: str, key: bytes | None, count: int | None = None
    ) -> Conversation:
        """Like `get`, and bring its masked values up to date."""
        if not (entry := self.get(id, key)).pii_values.sync(connection, count):
            with self._lock:
                self._entries.pop(id, None)
            (entry := self.get(id, key)).pii_values.sync(connection)
        return entry

    def trim(self) -> None:
        """Drop the conversations that are idle, or for which there is no room."""
        with self._lock:
            room, oldest = MAX_BYTES, time.monotonic() - IDLE_SECONDS
            for entry in reversed(list(self._entries.values())):
                if entry.memory > room or entry.used_at < oldest:
                    del self._entries[entry.id]
                else:
                    room -= entry.memory

    def _trim_regularly(self) -> None:
        self.trim()
        self._timer = asyncio.get_running_loop().call_later(TRIM_SECONDS, self._trim_regularly)
