"""Tells this process's followers that a run has news. They also poll, for other processes'."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mapae.journal.events import Delta, Event
from mapae.journal.state import RunState


@dataclass(frozen=True)
class Committed:
    seq: int
    at_rest: bool


Signal = Committed | Delta | Exception


class Signals:
    def __init__(self) -> None:
        self._queues: dict[str, list[asyncio.Queue[Signal]]] = {}
        self.observers: list[Callable[[RunState, Event], None]] = []
        """Each is told of every event that this process commits, and must not block."""

    def committed(self, state: RunState, new: Sequence[Event]) -> None:
        self.send(new[-1].run, Committed(new[-1].seq, state.at_rest))
        for observer in self.observers:
            try:
                for event in new:
                    observer(state, event)
            except Exception:
                logging.getLogger("mapae").exception("An observer of the journal failed.")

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
