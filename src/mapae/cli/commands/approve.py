from mapae.cli.context import Cli
from mapae.cli.options import CallId, UserName


async def command(cli: Cli, call: CallId, user: UserName = None) -> int:
    """Approve a call, or confirm your own. The deciding vote continues the run."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.approve(call, user))
