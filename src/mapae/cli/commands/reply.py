from typing import Annotated

from typer import Argument

from mapae.cli.context import Cli
from mapae.cli.options import CallId, UserName


async def command(
    cli: Cli,
    call: CallId,
    text: Annotated[str, Argument(metavar="TEXT", help="Your answer.")],
    user: UserName = None,
) -> int:
    """Answer a question that a run asked."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.reply(call, text, user))
