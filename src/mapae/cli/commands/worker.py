from typing import Annotated

from typer import Option

from mapae.cli.context import Cli


async def command(
    cli: Cli,
    metrics_port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Serve /metrics, with no token.")
    ] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to serve them.")] = "127.0.0.1",
) -> None:
    """Advance the runs that Temporal hands out.

    The log goes to standard error, as JSON lines. SIGTERM or Ctrl-C lets changes in flight finish.
    """
    import asyncio
    import signal
    from contextlib import nullcontext

    from mapae.config.load import load
    from mapae.runtime import Runtime
    from mapae.server.logs import log_as_json, log_event
    from mapae.server.metrics import exposed

    config = load(cli.config)
    if config.engine == "local":
        advice = 'a worker needs `engine: {temporal: "HOST:7233"}`. `mapae serve` needs no worker.'
        raise config.error(("engine",), advice)
    log_as_json()
    async with Runtime.open(config) as runtime:
        from mapae.engines.temporal import TemporalEngine

        assert isinstance(runtime.engine, TemporalEngine)
        runtime.journal.signals.observers.append(log_event)
        metrics = nullcontext() if metrics_port is None else exposed(runtime, host, metrics_port)
        async with metrics as port, runtime.engine.worker():
            working = asyncio.create_task(runtime.work())
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, working.cancel)
            cli.out.record({"type": "working", "metrics_port": port})
            cli.out.line("The worker is ready.")
            await asyncio.wait([working])
    if not working.cancelled():
        working.result()
