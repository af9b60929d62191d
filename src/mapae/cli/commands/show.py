from typing import Annotated

from typer import Option

from mapae.cli.context import Cli
from mapae.cli.options import RunId


async def command(
    cli: Cli,
    run: RunId,
    model: Annotated[
        bool, Option("--model", help="Print what the model saw and replied at each step.")
    ] = False,
) -> None:
    """Read a run from the journal."""
    from mapae.cli.exchanges import print_exchanges
    from mapae.cli.story import Story

    async with cli.runtime() as runtime:
        if model:
            print_exchanges(cli.out, await runtime.model_view(run))
            return
        events = await runtime.events(run, everything=True)
        outcome = await runtime.outcome(run)
    story = Story(cli.out, whole=True)
    for event in events:
        story.tell(event)
    if outcome.status == "running":
        cli.out.line(f"It has not ended. If its process is gone: {cli.spell('resume', run)}")
