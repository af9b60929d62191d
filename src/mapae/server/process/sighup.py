"""Reloads the config when a server or worker receives SIGHUP."""

import asyncio
import signal
from contextlib import suppress
from typing import Self

from mapae.errors import MapaeError
from mapae.runtime import Runtime


class ReloadOnSighup:
    """Enter this first, so that a SIGHUP does not kill a process that is still starting."""

    async def __aenter__(self) -> Self:
        self._received = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._received.set)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._task:
            self._task.cancel()

    def reload(self, runtime: Runtime) -> None:
        """Start reloading this runtime on each SIGHUP, including one that has already arrived."""

        async def reload_on_signal() -> None:
            while await self._received.wait():
                self._received.clear()
                with suppress(MapaeError):  # the runtime has logged the error
                    await runtime.reload()

        self._task = asyncio.create_task(reload_on_signal())
