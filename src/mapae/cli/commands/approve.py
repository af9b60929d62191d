from typing import Annotated

from typer import Option

from mapae.cli.context import Cli
from mapae.cli.options import CallId, UserName


async def command(
    cli: Cli,
    call: CallId,
    user: UserName = None,
    digest: Annotated[
        str, Option(metavar="TEXT", help="From `approvals --json`: refuse if the call has changed.")
    ] = "",
) -> int:
    """Approve a call, or confirm your own. The deciding vote continues the run."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.approve(call, user, digest=digest))
