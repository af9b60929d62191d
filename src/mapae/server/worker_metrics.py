"""A worker has no API, so its metrics get a port of their own."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST

from mapae.errors import UsageError
from mapae.journal.journal import Journal
from mapae.server.metrics import Metrics


@asynccontextmanager
async def exposed(journal: Journal, host: str, port: int) -> AsyncIterator[int]:
    """Gives the port, which matters where 0 asked for a free one."""
    metrics, loop = Metrics(journal), asyncio.get_running_loop()
    journal.signals.observers.append(metrics.observe)

    class Page(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            text = asyncio.run_coroutine_threadsafe(metrics.text(), loop).result(self.timeout)
            self.send_response(200)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST)
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Page)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            await asyncio.to_thread(server.shutdown)
