from mapae.cli.context import Cli
from mapae.cli.options import UserName


async def command(cli: Cli, user: UserName = None) -> None:
    """Stop all changes at once, in every process. Reads go on."""
    async with cli.runtime() as runtime:
        await runtime.pause(user)
    cli.out.record({"paused": True})
    cli.out.line(f"Changes are paused until: {cli.spell('unpause')}")
