"""Commands that decide waiting calls, and pause or allow changes."""

from typing import Annotated, Literal

from typer import Argument, Option

from mapae.cli.context import EXIT_OK, Cli
from mapae.cli.options import CallId, Limit, Reason, UserName
from mapae.errors import UsageError


async def list_approvals(
    cli: Cli,
    user: Annotated[
        str | None, Option("--user", metavar="USER", help="Only calls that involve this user.")
    ] = None,
    search: Annotated[
        str, Option(metavar="TEXT", help="Only cards with this value, or with all these words.")
    ] = "",
    view: Annotated[
        Literal["open", "turn", "others", "decided"],
        Option(help="With --user: their turn, waiting on others, or decided by them."),
    ] = "open",
    tool: Annotated[str, Option("--tool", metavar="TOOL", help="Only calls of this tool.")] = "",
    requester: Annotated[str, Option(metavar="USER", help="Only this user's requests.")] = "",
    after: Annotated[str, Option(metavar="CALL", help="Continue after this call.")] = "",
    limit: Limit = 200,
) -> None:
    """Show the card of each waiting call, oldest first."""
    from mapae.cli.run_printer import print_card, print_next_commands, terminal_translations
    from mapae.gate.states import AWAITS_VERDICT, AWAITS_VOTE
    from mapae.server.rendering.run_summary import late_success_line

    async with cli.runtime() as runtime:
        waiting = await runtime.approvals(
            user, search=search, view=view, tool=tool, requester=requester, after=after, limit=limit
        )
        person = None if user is None else await runtime.users.identify(user)
        for late in await runtime.late_successes.unacknowledged(person):
            cli.out.notice(late_success_line(late, terminal_translations()))
    for pending in waiting:
        cli.out.record(pending.to_json())
        cli.out.line((f"Run {pending.run}", "dim"))
        print_card(cli.out, pending)
        if pending.state in (*AWAITS_VOTE, *AWAITS_VERDICT, "held"):
            reason = {"returned": "returned", "held": "paused"}.get(pending.state, pending.reason)
            print_next_commands(cli.out, cli.format_command, reason, pending.call)
    if len(waiting) == limit:
        cli.out.notice(f"There may be more. Raise --limit, or add --after {waiting[-1].call}.")
    if not waiting:
        is_filtered = search or tool or requester or after or view != "open"
        cli.out.line("Nothing matches." if is_filtered else "Nothing waits for approval.")


async def approve(
    cli: Cli,
    call: CallId,
    user: UserName = None,
    digest: Annotated[
        str, Option(metavar="TEXT", help="From `approvals --json`: refuse if the call has changed.")
    ] = "",
    without: Annotated[
        str, Option(metavar="ROWS", help="Rows to strike out of a batch: 2,5-7.")
    ] = "",
) -> int:
    """Approve a call, or confirm your own. The deciding vote continues the run."""
    from mapae.values import row_numbers

    try:
        rows = row_numbers(without)
    except ValueError as error:
        raise UsageError(f"--without: {error}.") from None
    async with cli.runtime() as runtime:
        cursor = await runtime.approve(call, user, digest=digest, without=rows)
        return await cli.follow(runtime, cursor)


async def deny(cli: Cli, call: CallId, user: UserName = None, reason: Reason = "") -> int:
    """Deny a call. The run continues without it."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.deny(call, user, reason=reason))


async def send_back(
    cli: Cli,
    call: CallId,
    comment: Annotated[str, Argument(metavar="COMMENT", help="What the requester should explain.")],
    user: UserName = None,
) -> int:
    """Return a request to its requester, who can give a reason or withdraw it."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.send_back(call, user, comment=comment))


async def add_reason(
    cli: Cli,
    call: CallId,
    reason: Annotated[str, Argument(metavar="TEXT", help="Why the call is needed.")],
    user: UserName = None,
) -> int:
    """Add a reason to your own request. One that was sent back starts again."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.add_reason(call, user, reason=reason))


async def resolve(
    cli: Cli,
    call: CallId,
    done: Annotated[bool, Option("--done", help="The change took place.")] = False,
    not_done: Annotated[bool, Option("--not-done", help="It did not. Nothing is sent.")] = False,
    user: UserName = None,
    reason: Reason = "",
) -> int:
    """Record whether a change with an unknown outcome took place."""
    if done == not_done:
        raise UsageError("Give either --done or --not-done.")
    async with cli.runtime() as runtime:
        cursor = await runtime.resolve(call, user, done=done, reason=reason)
        ending = (await runtime.outcome(cursor.run)).ending
        if ending and ending.seq <= cursor.after:  # it had already ended, so exit with success
            said = await runtime.events(cursor.run, everything=True)
            cli.out.record(
                next(e for e in said[cursor.after :] if e.type == "resolution").to_json()
            )
            cli.out.line(f"Recorded: {call} was {'done' if done else 'not done'}.")
            await cli.follow(runtime, cursor)
            return EXIT_OK
        return await cli.follow(runtime, cursor)


async def reply(
    cli: Cli,
    call: CallId,
    text: Annotated[str, Argument(metavar="TEXT", help="Your answer.")],
    user: UserName = None,
) -> int:
    """Answer a question that a run asked."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.reply(call, text, user))


async def pause(cli: Cli, user: UserName = None) -> None:
    """Pause all changes in every process. Reads continue."""
    async with cli.runtime() as runtime:
        await runtime.pause(user)
    cli.out.record({"paused": True})
    cli.out.line(f"Changes are paused until: {cli.format_command('unpause')}")


async def unpause(cli: Cli, user: UserName = None) -> None:
    """Allow changes again, and continue the paused runs."""
    async with cli.runtime() as runtime:
        held = await runtime.unpause(user)
        cli.out.record({"paused": False})
        cli.out.line("Changes are allowed again.")
        for cursor in held:
            cli.out.line((f"\nRun {cursor.run}", "dim"))
            await cli.follow(runtime, cursor)
