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
    Edits to the config are taken up as they are saved, and on SIGHUP.
    """
    from mapae.server.process.temporal_worker import run_worker

    def ready(port: int | None) -> None:
        cli.out.record({"type": "working", "metrics_port": port})
        cli.out.line("The worker is ready.")

    await run_worker(cli.config, host, metrics_port, ready)
