"""Runs a Temporal worker process, with logging, metrics and graceful shutdown."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, start_http_server

from mapae.config.loader import load
from mapae.errors import UsageError
from mapae.runtime import Runtime
from mapae.server.observability import Metrics, log_as_json, log_event
from mapae.server.process.responsiveness import keep_responsive
from mapae.server.process.sighup import ReloadOnSighup


async def run_worker(
    file: Path, host: str, port: int | None, ready: Callable[[int | None], None]
) -> None:
    """Run until SIGTERM or Ctrl-C. `ready` is called with the metrics port, if there is one."""
    config = load(file)
    if config.engine == "local":
        advice = 'a worker needs `engine: {temporal: "HOST:7233"}`. `mapae serve` needs no worker.'
        raise config.error(("engine",), advice)
    log_as_json()
    async with ReloadOnSighup() as sighup, Runtime.open(file) as runtime:
        runtime.on_event(log_event)
        metrics = nullcontext() if port is None else serve_metrics(runtime, host, port)
        async with metrics as port, runtime.worker():
            working = asyncio.create_task(runtime.work())
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, working.cancel)
            sighup.reload(runtime)
            keep_responsive()
            ready(port)
            await asyncio.wait([working])
    if not working.cancelled():
        working.result()


@asynccontextmanager
async def serve_metrics(runtime: Runtime, host: str, port: int) -> AsyncIterator[int]:
    """Serve metrics on their own port, since a worker has no API. Port 0 picks a free port."""
    metrics, loop = Metrics(runtime), asyncio.get_running_loop()

    class _OnDemandRegistry(CollectorRegistry):
        def collect(self) -> Iterable[Metric]:
            return asyncio.run_coroutine_threadsafe(metrics.collect(), loop).result(10).collect()

    try:
        server, _ = start_http_server(port, host, _OnDemandRegistry())
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    with server:
        try:
            yield server.server_port
        finally:
            await asyncio.to_thread(server.shutdown)
