"""The single-machine engine: one asyncio task and one OS file lock per run."""

import asyncio
import fcntl
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

from mapae.errors import StorageError
from mapae.journal.journal import Journal

SWEEP_SECONDS = 1
LOCK_POLL_SECONDS = 0.1
RETRY_SECONDS = 15
MAX_CONCURRENT_RUNS = 200
"""Limits the runs that a sweep starts, so a wave of expiries cannot exhaust file handles."""

logger = logging.getLogger("mapae")


class LocalEngine:
    def __init__(self, journal: Journal, advance: Callable[[str], Awaitable[bool]]) -> None:
        self._journal = journal
        self._advance = advance
        self._locks = journal.database.folder / "locks"
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._woken: set[str] = set()
        self._failed: dict[str, float] = {}
        self._closed = False

    def wake(self, run: str) -> None:
        if self._closed:
            return
        self._woken.add(run)
        if run not in self._tasks:
            self._tasks[run] = asyncio.create_task(self._drive(run))

    async def work(self) -> None:
        while True:
            now = time.monotonic()
            self._failed = {run: at for run, at in self._failed.items() if now - at < RETRY_SECONDS}
            try:
                for run in await self._journal.due():
                    if run not in self._failed and len(self._tasks) < MAX_CONCURRENT_RUNS:
                        self.wake(run)
            except StorageError as error:
                logger.error("%s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    async def join(self, runs: Iterable[str]) -> None:
        """Wait until this process has stopped advancing these runs."""
        if tasks := [self._tasks[run] for run in runs if run in self._tasks]:
            await asyncio.wait(tasks)

    async def aclose(self) -> None:
        tasks = list(self._tasks.values())
        for task in [] if self._closed else tasks:  # a second cancel would not let changes finish
            task.cancel()
        self._closed = True
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _drive(self, run: str) -> None:
        try:
            is_due = True
            while is_due or run in self._woken:
                if is_due and await self._advance_if_free(run):
                    return
                # Check again after unlocking: another process may have found the run locked.
                self._woken.discard(run)
                is_due = bool(await self._journal.due(run))
        except Exception as error:
            self._failed[run] = time.monotonic()
            if self._journal.pubsub.has_followers(run):
                self._journal.pubsub.send(run, error)
            else:
                logger.error("Run %s cannot go on: %s", run, error)
        finally:
            self._woken.discard(run)
            del self._tasks[run]

    async def _advance_if_free(self, run: str) -> bool:
        """Advance the run unless another process holds its lock. Returns whether it has ended."""
        file = self._locks / run
        try:
            descriptor = _lock(file)
        except OSError as error:
            raise StorageError(f"The run cannot be locked: {error}.") from error
        if descriptor is None:
            await asyncio.sleep(LOCK_POLL_SECONDS)
            return False
        try:
            return await self._advance(run)
        finally:
            with suppress(OSError):
                file.unlink()
            os.close(descriptor)


def _lock(file: Path) -> int | None:
    """Return a descriptor that holds the file's lock, or None if another process has it."""
    if not file.parent.exists():
        file.parent.mkdir(exist_ok=True)
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_nlink:  # or its last owner has just deleted it
                return descriptor
    except OSError:
        os.close(descriptor)
        raise
    os.close(descriptor)
    return None
