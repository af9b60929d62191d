from mapae.cli.context import Cli
from mapae.cli.options import RunId, UserName


async def command(cli: Cli, run: RunId, user: UserName = None) -> int:
    """Go on with a run after a crash or Ctrl-C."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.resume(run, user=user))
