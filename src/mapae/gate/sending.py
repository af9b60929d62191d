"""Changes in flight. Each is a task of its own, so that its result outlives whoever waited."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Sending:
    def __init__(self, wake: Callable[[str], None]) -> None:
        self.wake = wake
        self._tasks: dict[asyncio.Task[Any], tuple[str, float]] = {}

    def start(self, run: str, attempt: Coroutine[Any, Any, T], seconds: float) -> asyncio.Task[T]:
        task = asyncio.create_task(attempt)
        self._tasks[task] = (run, time.monotonic() + seconds)

        def forget(done: asyncio.Task[T]) -> None:
            del self._tasks[done]
            if not done.cancelled() and (error := done.exception()):
                logging.getLogger("mapae").debug("A result of %s was not recorded: %s", run, error)

        task.add_done_callback(forget)
        return task

    async def finish(self, run: str, most: float = float("inf")) -> None:
        """Give a run's changes the rest of their time, or `most` seconds."""
        end = time.monotonic() + most
        for task, (owner, deadline) in list(self._tasks.items()):
            if owner == run and (left := min(deadline, end) - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)

    def has_overdue(self) -> bool:
        """Whether a change that has timed out is still listened to."""
        return any(deadline < time.monotonic() for _, deadline in self._tasks.values())

    async def aclose(self) -> None:
        if tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)
