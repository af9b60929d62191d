"""SIGHUP makes a server or a worker reload its config."""

import asyncio
import signal
from contextlib import suppress
from typing import Self

from mapae.errors import MapaeError
from mapae.runtime import Runtime


class ReloadOnSighup:
    """From its start, so that a SIGHUP does not end a process that is still starting."""

    async def __aenter__(self) -> Self:
        self._received = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._received.set)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._task:
            self._task.cancel()

    def reload(self, runtime: Runtime) -> None:
        async def on_each() -> None:
            while await self._received.wait():
                self._received.clear()
                with suppress(MapaeError):  # the runtime has logged it
                    await runtime.reload()

        self._task = asyncio.create_task(on_each())
