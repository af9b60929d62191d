"""Notifies this process's subscribers of a run's new events. Subscribers also poll."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from mapae.journal.events import Delta, Event
from mapae.journal.state import RunState


class Log(Protocol):
    """The part of a `RunLog` that is needed here."""

    id: str
    hash: bytes
    state: RunState


@dataclass(frozen=True)
class Committed:
    seq: int
    is_idle: bool = False
    """Whether the run has just ended or suspended."""
    log: Log | None = None
    """The log that made the commit, if it is in this process. This saves loading it again."""
    hash: bytes = b""


Notification = Committed | Delta | Exception


class PubSub:
    def __init__(self) -> None:
        self._queues: dict[str, dict[asyncio.Queue[Notification], bool]] = {}
        """For each run: its subscribers' queues, and whether each wants every step."""
        self.drafts: dict[str, Callable[[], str]] = {}
        """For each run that is streaming an answer: returns the text so far."""
        self.observers: list[Callable[[RunState, Event], None]] = []
        """Called for every event that this process commits. They must not block."""

    async def aclose(self) -> None:
        """The in-process version has nothing to close."""

    def committed(self, log: Log, new: Sequence[Event]) -> None:
        self.send(log.id, Committed(new[-1].seq, log.state.is_idle, log, log.hash))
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

    def send(self, run: str, notification: Notification) -> None:
        is_step = isinstance(notification, Delta) or (
            isinstance(notification, Committed) and not notification.is_idle
        )
        for queue, every_step in self._queues.get(run, {}).items():
            if every_step or not is_step:
                queue.put_nowait(notification)

    @contextmanager
    def listen(self, run: str, *, every_step: bool = True) -> Iterator[asyncio.Queue[Notification]]:
        queue: asyncio.Queue[Notification] = asyncio.Queue()
        if every_step and run in self.drafts and (text := self.drafts[run]()):
            queue.put_nowait(Delta(run=run, text=text))
        self._queues.setdefault(run, {})[queue] = every_step
        try:
            yield queue
        finally:
            del self._queues[run][queue]
            if not self._queues[run]:
                del self._queues[run]
