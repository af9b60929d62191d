"""Runs the HTTP server under uvicorn: the socket, signal handling and graceful shutdown."""

import asyncio
import logging
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from mapae.errors import MapaeError, UsageError
from mapae.runtime import Runtime
from mapae.server.app import create_app
from mapae.server.observability import log_as_json
from mapae.server.process.responsiveness import keep_responsive
from mapae.server.process.sighup import ReloadOnSighup
from mapae.server.state import AppState

OPEN_FILES = 10_240
GRACE_SECONDS = 5
"""How long open requests get at shutdown. Changes in flight have their own timeout."""


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Disable uvicorn's handlers, which would exit before changes in flight finish."""
        yield


@dataclass(frozen=True)
class RunningServer:
    app: FastAPI
    app_state: AppState
    address: str
    """The address it listens on. Behind a proxy this differs from `app_state.url`."""
    _uvicorn: _Uvicorn
    _task: asyncio.Task[None]

    def stop(self) -> None:
        self.app_state.close()
        self._uvicorn.should_exit = True

    async def until_stopped(self) -> None:
        await asyncio.shield(self._task)


@asynccontextmanager
async def server_process(
    config: Path,
    host: str,
    port: int,
    *,
    log: Path | None = None,
    report: Callable[[str], None] | None = None,
) -> AsyncIterator[RunningServer]:
    """Like `serving`, and also set up the process's logging, file limit and signal handlers."""
    log_as_json(log)
    _raise_open_file_limit()
    loop = asyncio.get_running_loop()
    async with (
        ReloadOnSighup() as sighup,
        Runtime.open(config, report=report or logging.getLogger("mapae").info) as runtime,
        serving(runtime, host, port) as server,
    ):

        def interrupt() -> None:
            # A second Ctrl-C does not wait for changes in flight.
            loop.remove_signal_handler(signal.SIGINT)
            server.stop()

        sighup.reload(runtime)
        loop.add_signal_handler(signal.SIGTERM, server.stop)
        loop.add_signal_handler(signal.SIGINT, interrupt)
        keep_responsive()
        yield server


@asynccontextmanager
async def serving(
    runtime: Runtime, host: str = "127.0.0.1", port: int = 8080
) -> AsyncIterator[RunningServer]:
    """Run a server for the duration of the block. Port 0 picks a free port."""
    with _listen(host, port) as listener:
        name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        address = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}"
        app = create_app(runtime, address)
        await app.state.app_state.authenticator.subjects.check_config()
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="on",
            ws="none",
            http="h11",  # unlike httptools, it limits the size of headers
            # Longer than a proxy's idle timeout, so it never reuses a closing connection.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        uvicorn_server = _Uvicorn(config)
        task = asyncio.create_task(uvicorn_server.serve([listener]))
        server = RunningServer(app, app.state.app_state, address, uvicorn_server, task)
        try:
            while not uvicorn_server.started:
                if (await asyncio.wait([task], timeout=0.005))[0]:
                    raise MapaeError("The server did not start. See its log for the cause.")
            yield server
        finally:
            server.stop()
            await task


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {host}:{port}: {cause}. See --host and --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _raise_open_file_limit() -> None:
    """Raise the open-file limit, which is often only 256 or 1,024.

    Each active run needs three: its client's socket, its lock and its model connection.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
