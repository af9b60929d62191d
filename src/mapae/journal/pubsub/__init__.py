"""Tells this process's followers that a run has news. They also poll, for other processes'."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mapae.journal.events import Delta, Event
from mapae.journal.state import RunState

if TYPE_CHECKING:
    from mapae.journal.run_log import RunLog


@dataclass(frozen=True)
class Committed:
    seq: int
    resting: "RunLog | None" = None
    """The log, if the run has just ended or parked. It saves reading the run again."""


Notification = Committed | Delta | Exception


class PubSub:
    def __init__(self) -> None:
        self._queues: dict[str, dict[asyncio.Queue[Notification], bool]] = {}
        """By run: each listener, and whether it wants every step."""
        self.observers: list[Callable[[RunState, Event], None]] = []
        """Each is told of every event that this process commits, and must not block."""

    async def aclose(self) -> None:
        """Within one process, nothing is under way."""

    def committed(self, log: "RunLog", new: Sequence[Event]) -> None:
        self.send(log.id, Committed(log.seq, log if log.state.is_idle else None))
        for observer in self.observers:
            try:
                for event in new:
                    observer(log.state, event)
            except Exception:
                logging.getLogger("mapae").exception("An observer of the journal failed.")

    def has_followers(self, run: str) -> bool:
        return run in self._queues

    def wants_text(self, run: str) -> bool:
        return any(self._queues.get(run, {}).values())

    def send(self, run: str, signal: Notification) -> None:
        is_step = isinstance(signal, Delta) or (
            isinstance(signal, Committed) and not signal.resting
        )
        for queue, every_step in self._queues.get(run, {}).items():
            if every_step or not is_step:
                queue.put_nowait(signal)

    @contextmanager
    def listen(self, run: str, *, every_step: bool = True) -> Iterator[asyncio.Queue[Notification]]:
        queue: asyncio.Queue[Notification] = asyncio.Queue()
        self._queues.setdefault(run, {})[queue] = every_step
        try:
            yield queue
        finally:
            del self._queues[run][queue]
            if not self._queues[run]:
                del self._queues[run]
