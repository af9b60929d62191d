from mapae.cli.context import Cli
from mapae.cli.options import CallId, Reason, UserName


async def command(cli: Cli, call: CallId, user: UserName = None, reason: Reason = "") -> int:
    """Deny a call. The run goes on without it."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.deny(call, user, reason=reason))
