"""Tells this process's followers that a run has news. They also poll, for other processes'."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mapae.journal.events import Delta


@dataclass(frozen=True)
class Committed:
    seq: int
    at_rest: bool


Signal = Committed | Delta | Exception


class Signals:
    def __init__(self) -> None:
        self._queues: dict[str, list[asyncio.Queue[Signal]]] = {}

    def has_followers(self, run: str) -> bool:
        return run in self._queues

    def send(self, run: str, signal: Signal) -> None:
        for queue in self._queues.get(run, ()):
            queue.put_nowait(signal)

    @contextmanager
    def listen(self, run: str) -> Iterator[asyncio.Queue[Signal]]:
        queue: asyncio.Queue[Signal] = asyncio.Queue()
        self._queues.setdefault(run, []).append(queue)
        try:
            yield queue
        finally:
            self._queues[run].remove(queue)
            if not self._queues[run]:
                del self._queues[run]
