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
    as_case: Annotated[
        bool, Option("--as-case", help="Print it as a case for `mapae eval`.")
    ] = False,
) -> None:
    """Read a run from the journal."""
    from mapae.cli.exchanges import print_exchanges
    from mapae.cli.plans import print_plans
    from mapae.cli.story import Story
    from mapae.evals import case_from_run

    async with cli.runtime() as runtime:
        if as_case:
            case = await case_from_run.as_case(runtime, run)
            cli.out.record(case)
            cli.out.document(case_from_run.as_yaml(run, case))
            return
        if model:
            print_exchanges(cli.out, await runtime.model_view(run))
            return
        events = await runtime.events(run, everything=True)
        outcome = await runtime.outcome(run)
    story = Story(cli.out, whole=True)
    for event in events:
        story.tell(event)
    print_plans(cli.out, events)
    if outcome.status == "running":
        cli.out.line(f"It has not ended. If its process is gone: {cli.spell('resume', run)}")
