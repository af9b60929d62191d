"""Compares an MCP call on an open connection with starting the server for each call.

Run with `uv run python benchmarks/mcp_connection.py [STARTS]`.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from mapae import Config, Context, User
from mapae.sources.catalog import Catalog

SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("echo", log_level="ERROR")
server.add_tool(lambda text: text, name="echo")
server.run()
"""
CONFIG = Config.model_validate(
    {
        "models": {"default": {"url": "http://127.0.0.1:9/v1", "name": "unused"}},
        "sources": {"echo": {"mcp": {"command": [sys.executable, "-c", SERVER]}}},
    }
)


async def echo(catalog: Catalog) -> None:
    output = await catalog.tools["echo"].execute({"text": "hi"}, Context(User(id="kim")))
    assert output.value == "hi"


async def start_and_echo() -> None:
    async with aclosing(Catalog(CONFIG)) as catalog:
        await catalog.open()
        await echo(catalog)


async def median_ms(work: Callable[[], Awaitable[None]], runs: int) -> float:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        await work()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


async def main(starts: int) -> None:
    async with aclosing(Catalog(CONFIG)) as catalog:
        await catalog.open()
        kept = await median_ms(lambda: echo(catalog), 50 * starts)
    fresh = await median_ms(start_and_echo, starts)
    print(f"kept connection     {kept:8.1f} ms  (median of {50 * starts})")
    print(
        f"a start for each    {fresh:8.1f} ms  (median of {starts}), {fresh / kept:.0f} times more"
    )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 10))
