"""Signal handling: Ctrl-C, SIGTERM and SIGHUP let changes in flight be recorded first."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from mapae.user_threads import DefaultExecutor

if TYPE_CHECKING:
    from mapae.runtime import Runtime

T = TypeVar("T")

CLOSING_SECONDS = 5
"""Grace period after changes finish. A thread reading stdin could otherwise block the exit."""


class Interrupted(Exception):
    """The user pressed Ctrl-C, and the command has unwound."""


async def run_with_signal_handlers(
    command: Coroutine[Any, Any, T], runtimes: Sequence["Runtime"], before_exit: Callable[[], None]
) -> T:
    """Await `command`. On SIGTERM or SIGHUP, stop `runtimes`, then exit by that signal."""
    loop, main = asyncio.get_running_loop(), asyncio.current_task()
    loop.set_default_executor(DefaultExecutor())
    stopping: list[tuple[int, asyncio.Task[None]]] = []
    interrupted = False

    def exit_by_signal(signum: int) -> None:
        with suppress(OSError):  # the terminal may be gone
            before_exit()
            sys.stdout.flush()
        signal.signal(signum, signal.SIG_DFL)
        signal.raise_signal(signum)
        sys.exit(128 + signum)  # PID 1 in a container ignores the signal

    async def stop(signum: int) -> None:
        open_runtimes = list(runtimes)
        for runtime in open_runtimes:
            await runtime.stop()
        assert main
        main.cancel()
        if open_runtimes:
            await asyncio.sleep(CLOSING_SECONDS)
            exit_by_signal(signum)

    def on_signal(signum: int) -> None:
        if not stopping:  # a closing terminal and `timeout` each send the signal twice
            stopping.append((signum, loop.create_task(stop(signum))))

    def on_interrupt() -> None:
        nonlocal interrupted
        interrupted = True
        loop.remove_signal_handler(signal.SIGINT)  # a second Ctrl-C ends the command at once
        assert main
        main.cancel()

    # asyncio's own handler cancels from inside whichever callback is running. If that callback is
    # completing the future that the command awaits, it fails with InvalidStateError.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        loop.add_signal_handler(signal.SIGINT, on_interrupt)
    for signum in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signum) is not signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(signum, on_signal, signum)
    try:
        return await command
    except asyncio.CancelledError:
        if interrupted:
            raise Interrupted from None
        raise
    finally:
        if stopping:
            exit_by_signal(stopping[0][0])
