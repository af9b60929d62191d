"""Runs users' code in threads, so that code that hangs holds up neither other work nor exit.

Python cannot stop a thread, so those that outlive their caller are counted instead.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, ParamSpec, TypeVar

MAX_HUNG = 16
POOL_THREADS = 64

P = ParamSpec("P")
T = TypeVar("T")

_CURRENT: "contextvars.ContextVar[HungThreads | None]" = contextvars.ContextVar(
    "hung_threads", default=None
)


class HungThreads:
    """The threads of one function that are still running although their callers gave up."""

    def __init__(self) -> None:
        self.jobs: set[Future[Any]] = set()

    @property
    def too_many(self) -> bool:
        return len(self.jobs) >= MAX_HUNG

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Count the threads that are started in this block."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


class _Job(Future[T]):
    def __init__(self, call: Callable[[], T]) -> None:
        super().__init__()
        self._hung = _CURRENT.get()
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[self._run, call], daemon=True).start()

    def cancel(self) -> bool:
        if not (cancelled := super().cancel()) and self._hung:
            self._hung.jobs.add(self)
            self.add_done_callback(self._hung.jobs.discard)
        return cancelled

    def _run(self, call: Callable[[], T]) -> None:
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(call())
            except StopIteration:  # asyncio cannot propagate this exception
                self.set_exception(RuntimeError("The function raised StopIteration."))
            except BaseException as error:
                self.set_exception(error)


async def in_thread(call: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but in a daemon thread of its own."""
    return await asyncio.wrap_future(_Job(call))


class DefaultExecutor(ThreadPoolExecutor):
    """For an event loop that Mapae owns. An async tool's `to_thread` cannot use up its pool.

    The pool is large, so that quick jobs do not queue behind work on large values.
    """

    def __init__(self) -> None:
        super().__init__(POOL_THREADS, "mapae")

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = partial(fn, *args, **kwargs)
        return _Job(call) if _CURRENT.get() else super().submit(call)
