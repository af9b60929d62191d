from typing import Annotated, Literal

from typer import Option

from mapae.cli.context import Cli
from mapae.cli.options import Limit


async def command(
    cli: Cli,
    user: Annotated[str | None, Option("--user", metavar="USER", help="Only theirs.")] = None,
    status: Annotated[
        Literal["running", "waiting", "answered", "stopped"] | None,
        Option(help="Only those in this state."),
    ] = None,
    conversation: Annotated[str | None, Option(metavar="ID", help="Only its runs.")] = None,
    limit: Limit = 50,
) -> None:
    """List runs, newest first."""
    from mapae.values import local_time

    async with cli.runtime() as runtime:
        runs = await runtime.runs(user=user, status=status, conversation=conversation, limit=limit)
    rows = []
    for run in runs:
        cli.out.record(run.to_json())
        state = f"{run.status} ({run.reason})" if run.reason else run.status
        started = local_time(run.started, runtime.config.zone)
        rows.append([run.id, started, run.user, run.agent, run.conversation, state])
    cli.out.table(["RUN", "STARTED", "USER", "AGENT", "CONVERSATION", "STATUS"], rows, "No runs.")
