"""Limits how much heavy work on tables one process does at once."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

MAX_CONCURRENT = min(max((os.cpu_count() or 0) // 2, 2), 4)

_in_use: WeakValueDictionary[tuple[object, ...], asyncio.Semaphore] = WeakValueDictionary()


@asynccontextmanager
async def slot(work: str, user: str) -> AsyncIterator[None]:
    """Wait for a turn at this kind of work. A user gets one at a time, so none can take all."""
    loop = asyncio.get_running_loop()
    own = _in_use.setdefault((loop, work, user), asyncio.Semaphore(1))
    shared = _in_use.setdefault((loop, work), asyncio.Semaphore(MAX_CONCURRENT))
    async with own, shared:
        yield
