from mapae.cli.context import Cli
from mapae.cli.options import RunId, UserName


async def command(cli: Cli, run: RunId, user: UserName = None) -> None:
    """Stop a run, and end the approvals that it waits for."""
    async with cli.runtime() as runtime:
        await cli.follow(runtime, await runtime.cancel(run, user=user))
