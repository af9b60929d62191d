from typing import Annotated

from typer import Option

from mapae.cli.context import FINE, Cli
from mapae.cli.options import CallId, Reason, UserName
from mapae.errors import UsageError


async def command(
    cli: Cli,
    call: CallId,
    done: Annotated[bool, Option("--done", help="The change took place.")] = False,
    not_done: Annotated[bool, Option("--not-done", help="It did not. Nothing is sent.")] = False,
    user: UserName = None,
    reason: Reason = "",
) -> int:
    """Settle a change whose outcome is unknown."""
    if done == not_done:
        raise UsageError("Say what you found: give either --done or --not-done.")
    async with cli.runtime() as runtime:
        cursor = await runtime.resolve(call, user, done=done, reason=reason)
        ending = (await runtime.outcome(cursor.run)).ending
        if ending and ending.seq <= cursor.after:  # its old ending is no verdict on this command
            said = await runtime.events(cursor.run, everything=True)
            cli.out.record(
                next(e for e in said[cursor.after :] if e.type == "resolution").to_json()
            )
            cli.out.line(f"Recorded: {call} was {'done' if done else 'not done'}.")
            await cli.follow(runtime, cursor)
            return FINE
        return await cli.follow(runtime, cursor)
