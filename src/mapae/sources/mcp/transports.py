"""The two ways to reach a server."""

import asyncio
import os
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from mapae import http
from mapae.config import Config
from mapae.config.sources import McpConfig, SourceConfig

MAX_EVENT_BYTES = 32_000_000


@asynccontextmanager
async def over_http(
    config: Config,
    source: SourceConfig,
    url: str,
    saw: Callable[[httpx2.Response], Awaitable[None]],
) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(None, connect=5)
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
    hooks = {"response": [saw]}
    async with (
        http.client(
            config, headers=source.all_headers, timeout=timeout, limits=limits, event_hooks=hooks
        ) as client,
        streamable_http_client(
            url,
            http_client=client,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_stdio(
    config: Config, settings: McpConfig, ended: Callable[[], None], complaints: deque[str]
) -> AsyncIterator[Any]:
    """`complaints` gets the server's standard error, which may quote arguments: memory only."""
    command = settings.command
    if os.name == "posix":
        keeper = str(Path(__file__).with_name("supervisor.py"))
        command = [sys.executable, "-I", "-S", keeper, str(os.getpid()), *command]
    server = StdioServerParameters(
        command=command[0], args=command[1:], env=settings.env, cwd=config.path(".")
    )
    reading, writing = os.pipe()
    threading.Thread(target=_collect, args=[reading, complaints], daemon=True).start()
    with os.fdopen(writing, "w") as errors:
        async with stdio_client(server, errors) as (incoming, outgoing):
            # Passed through, to know of the server's end before a change is sent into the void.
            forward, forwarded = anyio.create_memory_object_stream[Any]()

            async def pump() -> None:
                with forward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in incoming:
                        await forward.send(message)
                    ended()

            pumping = asyncio.create_task(pump())
            try:
                yield forwarded, outgoing
            finally:
                pumping.cancel()
                forwarded.close()


def _collect(descriptor: int, lines: deque[str]) -> None:
    with os.fdopen(descriptor, errors="replace") as stream:
        while line := stream.readline(300):
            if line.strip():
                lines.append(line.strip())
