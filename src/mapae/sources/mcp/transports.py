"""The Streamable HTTP and stdio transports for an MCP server."""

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
async def http_transport(
    config: Config,
    source: SourceConfig,
    url: str,
    on_response: Callable[[httpx2.Response], Awaitable[None]],
) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(None, connect=5)
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
    hooks = {"response": [on_response]}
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
async def stdio_transport(
    config: Config, settings: McpConfig, on_exit: Callable[[], None], stderr_lines: deque[str]
) -> AsyncIterator[Any]:
    """Start the server as a subprocess.

    Its standard error may quote arguments, so it goes only to `stderr_lines` and is never stored.
    """
    command = settings.command
    if os.name == "posix":
        supervisor = str(Path(__file__).with_name("supervisor.py"))
        command = [sys.executable, "-I", "-S", supervisor, str(os.getpid()), *command]
    server = StdioServerParameters(
        command=command[0], args=command[1:], env=settings.env, cwd=config.path(".")
    )
    reading, writing = os.pipe()
    threading.Thread(target=_read_stderr, args=[reading, stderr_lines], daemon=True).start()
    with os.fdopen(writing, "w") as errors:
        async with stdio_client(server, errors) as (incoming, outgoing):
            # Forward the messages ourselves, to notice that the server has exited before a change
            # is sent to it.
            forward, forwarded = anyio.create_memory_object_stream[Any]()

            async def pump() -> None:
                with forward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in incoming:
                        await forward.send(message)
                    on_exit()

            pumping = asyncio.create_task(pump())
            try:
                yield forwarded, outgoing
            finally:
                pumping.cancel()
                forwarded.close()


def _read_stderr(descriptor: int, lines: deque[str]) -> None:
    with os.fdopen(descriptor, errors="replace") as stream:
        while line := stream.readline(300):
            if line.strip():
                lines.append(line.strip())
