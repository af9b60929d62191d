"""A plain server of the MCP SDK, with no storage: `python serve_mcp.py MODEL_URL SOCKET_FD`."""

import socket
import sys

import task
import uvicorn
from mcp.server import MCPServer

server = MCPServer("desk", log_level="WARNING")


@server.tool()
async def read_record(number: int) -> str:
    """Read one record."""
    return task.record(number)


if __name__ == "__main__":
    app = server.streamable_http_app(json_response=True, stateless_http=True)
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=600)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
