"""Starts and watches the server processes that tests of sources connect to."""

import asyncio
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from support import until

OLDER_MCP = [sys.executable, str(Path(__file__).with_name("older_mcp_server.py"))]
CURRENT_MCP = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_gone(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return status.strip()[:1] in (b"", b"Z")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def server_process(command, port, **options):
    """Runs `command` for the length of the block, which starts once `port` is open."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            await until(lambda: is_listening(port))
            yield
        finally:
            process.kill()
    await asyncio.sleep(0.1)
