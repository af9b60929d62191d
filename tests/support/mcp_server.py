"""An MCP server on the official SDK, for the current revision. Pass a port to use HTTP."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

server = MCPServer("bank", instructions="Amounts are in won.", log_level="CRITICAL")


class Branch(BaseModel):
    branch: str
    count: int


def effect(text):
    with Path("effects.txt").open("a") as file:
        print(text, file=file)


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def book(where: Annotated[Branch, Resolve(lambda: Elicit("Where?", Branch))]) -> str:
    effect(where)
    return "booked"


@server.tool()
def pay_then_fail() -> str:
    effect("paid")
    raise MCPError(code=-32602, message="too late")


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    await asyncio.sleep(0.1)
    return "ok"


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
