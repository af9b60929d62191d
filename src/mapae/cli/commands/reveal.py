from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.cli.options import RunId, UserName


async def command(
    cli: Cli,
    run: RunId,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why. It is recorded.")],
    value: Annotated[
        str, Argument(metavar="[VALUE]", help="Only this one, as it is shown: '010-****-5678'.")
    ] = "",
    user: UserName = None,
) -> None:
    """Show a run's personal data in full. It takes a role, and is recorded."""
    async with cli.runtime() as runtime:
        found = await runtime.reveal(run, user, reason=reason, only=value)
    for one in found:
        cli.out.record(one.model_dump())
    cli.out.table(
        ["SHOWN AS", "VALUE"],
        [[one.shown, one.value] for one in found],
        "This run holds no personal data.",
    )
