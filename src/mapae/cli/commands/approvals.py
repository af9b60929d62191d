from typing import Annotated

from typer import Option

from mapae.cli.context import Cli
from mapae.cli.options import Limit


async def command(
    cli: Cli,
    user: Annotated[
        str | None, Option("--user", metavar="USER", help="Only what concerns this user.")
    ] = None,
    limit: Limit = 200,
) -> None:
    """Show the card of each call that waits, oldest first."""
    from mapae.cli.story import print_card, print_next_commands, terminal_words
    from mapae.gate.late import LateSuccesses
    from mapae.server.rendering.run_summary import late_success_line

    async with cli.runtime() as runtime:
        waiting = await runtime.approvals(user=user, limit=limit)
        person = None if user is None else await runtime.people.identify(user)
        for late in await LateSuccesses(runtime.journal).unacknowledged(person):
            cli.out.notice(late_success_line(late, terminal_words()))
    for pending in waiting:
        cli.out.record(pending.to_json())
        cli.out.line((f"Run {pending.run}", "dim"))
        print_card(cli.out, pending)
        print_next_commands(cli.out, cli.spell, pending.reason, pending.call)
    if len(waiting) == limit:
        cli.out.notice("More may wait; raise --limit to see them.")
    if not waiting:
        cli.out.line("Nothing waits for approval.")
