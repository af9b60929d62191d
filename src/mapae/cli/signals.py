"""Ctrl-C, SIGTERM and SIGHUP end a command only once its changes in flight are recorded."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from mapae.runtime import Runtime

T = TypeVar("T")

CLOSING_SECONDS = 5
"""After the changes. A thread that waits for standard input would otherwise hold the command."""


class Interrupted(Exception):
    """The user pressed Ctrl-C, and the command has unwound."""


async def until_signalled(
    command: Coroutine[Any, Any, T], runtimes: Sequence["Runtime"], last_words: Callable[[], None]
) -> T:
    """`runtimes` are those that the command has open. The process then dies of the signal."""
    loop, main = asyncio.get_running_loop(), asyncio.current_task()
    stopping: list[tuple[int, asyncio.Task[None]]] = []
    interrupted = False

    def die(number: int) -> None:
        with suppress(OSError):  # the terminal may be gone
            last_words()
            sys.stdout.flush()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        sys.exit(128 + number)  # a container's first process ignores it

    async def stop(number: int) -> None:
        engines = [runtime.engine for runtime in runtimes]
        for engine in engines:
            await engine.aclose()
        assert main
        main.cancel()
        if engines:
            await asyncio.sleep(CLOSING_SECONDS)
            die(number)

    def on_signal(number: int) -> None:
        if not stopping:  # a closing terminal and `timeout` each send theirs twice
            stopping.append((number, loop.create_task(stop(number))))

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
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(number, on_signal, number)
    try:
        return await command
    except asyncio.CancelledError:
        if interrupted:
            raise Interrupted from None
        raise
    finally:
        if stopping:
            die(stopping[0][0])
