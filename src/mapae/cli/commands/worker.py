from mapae.cli.context import Cli


async def command(cli: Cli) -> None:
    """Advance the runs that Temporal hands out.

    The log goes to standard error, as JSON lines. SIGTERM or Ctrl-C lets changes in flight finish.
    """
    import asyncio
    import signal

    from mapae.config.load import load
    from mapae.runtime import Runtime
    from mapae.server.logs import log_as_json, log_event

    config = load(cli.config)
    if config.engine == "local":
        advice = 'a worker needs `engine: {temporal: "HOST:7233"}`. `mapae serve` needs no worker.'
        raise config.error(("engine",), advice)
    log_as_json()
    async with Runtime.open(config) as runtime:
        from mapae.engines.temporal import TemporalEngine

        assert isinstance(runtime.engine, TemporalEngine)
        runtime.journal.signals.observers.append(log_event)
        async with runtime.engine.worker():
            working = asyncio.create_task(runtime.work())
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, working.cancel)
            cli.out.record({"type": "working"})
            cli.out.line("The worker is ready.")
            await asyncio.wait([working])
    if not working.cancelled():
        working.result()
