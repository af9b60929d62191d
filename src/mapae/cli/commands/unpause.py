from mapae.cli.context import Cli
from mapae.cli.options import UserName


async def command(cli: Cli, user: UserName = None) -> None:
    """Allow changes again, and continue the runs that the pause held."""
    async with cli.runtime() as runtime:
        held = await runtime.unpause(user)
        cli.out.record({"paused": False})
        cli.out.line("Changes are allowed again.")
        for cursor in held:
            cli.out.line((f"\nRun {cursor.run}", "dim"))
            await cli.follow(runtime, cursor)
