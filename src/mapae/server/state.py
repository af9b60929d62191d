"""The objects that all requests to one server share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from mapae.config import Config
from mapae.runtime import Runtime
from mapae.server.auth.authenticator import Authenticator
from mapae.server.observability import Metrics
from mapae.server.rate_limit import RateLimiter
from mapae.server.responses import ServiceUnavailable

LOOPBACK = ("127.0.0.1", "localhost", "::1")


class AppState:
    def __init__(self, runtime: Runtime, url: str) -> None:
        self.runtime = runtime
        self.url = self.config.server.url or url
        """The server's public URL, without a trailing slash."""
        names = [*LOOPBACK, urlsplit(self.url).hostname or "", *self.config.server.hosts]
        self.hosts = {name.lower() for name in names}
        self.authenticator = Authenticator(runtime)
        self.rate_limiter = RateLimiter(runtime.store, self.config.server.requests_per_minute)
        self.metrics = Metrics(runtime)
        self.lifespans: list[AbstractAsyncContextManager[Any]] = []
        """Context managers that stay open while the server runs."""
        self.jobs: list[Callable[[], Coroutine[Any, Any, None]]] = []
        """Background jobs. They start with the server and are cancelled when it stops."""
        self.closing = False
        self._waits: set[asyncio.Timeout] = set()

    @property
    def config(self) -> Config:
        return self.runtime.config

    def link(self, run: str) -> str:
        """Return the URL of the console's page for a run."""
        return f"{self.url}/runs/{run}"

    def file_link(self, id: str) -> str:
        return f"{self.url}/v1/files/{id}"

    def close(self) -> None:
        """Interrupt all requests that are waiting for a run, so that the server can stop."""
        self.closing = True
        while self._waits:
            self._waits.pop().reschedule(0)

    @asynccontextmanager
    async def until_shutdown(self, run: str) -> AsyncIterator[None]:
        """Raise `ServiceUnavailable` from the block as soon as the server starts to shut down."""
        try:
            async with asyncio.timeout(0 if self.closing else None) as wait:
                if not self.closing:
                    self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.discard(wait)
        except TimeoutError:
            raise ServiceUnavailable(
                f"The server is stopping. Run {run} is saved and will resume when a server is up."
            ) from None
