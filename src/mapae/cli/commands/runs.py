"""Commands that start, list and inspect runs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mapae.cli.commands.downloads import make_folder, save_file
from mapae.cli.context import Cli
from mapae.cli.options import AgentName, ConversationId, Limit, RunId, UserName


async def run_message(
    cli: Cli,
    message: Annotated[str, Argument(metavar="MESSAGE", help="What to ask the agent.")],
    user: UserName = None,
    agent: AgentName = None,
    conversation: ConversationId = None,
    file: Annotated[
        list[Path] | None,
        Option("--file", metavar="FILE", help="Attach a sheet, document or picture. Repeatable."),
    ] = None,
    key: Annotated[
        str,
        Option("--key", metavar="KEY", help="Repeating a key prints its run, and starts no other."),
    ] = "",
    save: Annotated[
        Path | None,
        Option("--save", metavar="FOLDER", help="Write the files that the run made here."),
    ] = None,
) -> int:
    """Send one request, and print what happens."""
    if save:
        make_folder(save)
    async with cli.runtime() as runtime:
        cursor = await runtime.start(
            message, user=user, agent=agent, conversation=conversation, key=key, files=file or ()
        )
        status = await cli.follow(runtime, cursor)
        if save:
            for made in (await runtime.outcome(cursor.run)).files:
                await save_file(cli, runtime, made.id, save, user)
        return status


async def chat(
    cli: Cli, user: UserName = None, agent: AgentName = None, conversation: ConversationId = None
) -> None:
    """Chat with the agent, and confirm changes as they come up."""
    from mapae.cli.repl import ChatRepl

    async with cli.runtime() as runtime:
        await ChatRepl(cli, runtime, user, agent, conversation).run()


async def list_runs(
    cli: Cli,
    user: Annotated[
        str | None, Option("--user", metavar="USER", help="Only this user's runs.")
    ] = None,
    status: Annotated[
        Literal["running", "waiting", "answered", "stopped"] | None,
        Option(help="Only runs with this status."),
    ] = None,
    conversation: Annotated[
        str | None, Option(metavar="ID", help="Only this conversation's runs.")
    ] = None,
    search: Annotated[
        str, Option(metavar="TEXT", help="An id, a value of a change, or a reference.")
    ] = "",
    limit: Limit = 50,
) -> None:
    """List runs, newest first."""
    from mapae.values import local_time

    async with cli.runtime() as runtime:
        runs = await runtime.runs(
            user=user, status=status, conversation=conversation, search=search, limit=limit
        )
    rows = []
    for run in runs:
        cli.out.record(run.to_json())
        state = f"{run.status} ({run.reason})" if run.reason else run.status
        started = local_time(run.started, runtime.config.zone)
        rows.append([run.id, started, run.user, run.agent, run.conversation, state])
    cli.out.table(["RUN", "STARTED", "USER", "AGENT", "CONVERSATION", "STATUS"], rows, "No runs.")


async def show_run(
    cli: Cli,
    run: RunId,
    model: Annotated[
        bool, Option("--model", help="Print what the model saw and replied at each step.")
    ] = False,
    as_case: Annotated[
        bool, Option("--as-case", help="Print it as a case for `mapae eval`.")
    ] = False,
) -> None:
    """Print a run from the journal."""
    from mapae.cli.run_printer import EventPrinter, print_exchanges, print_plans
    from mapae.evals import case_from_run

    async with cli.runtime() as runtime:
        if as_case:
            case = await case_from_run.as_case(runtime, run)
            cli.out.record(case)
            cli.out.document(case_from_run.as_yaml(run, case))
            return
        if model:
            print_exchanges(cli.out, await runtime.model_view(run))
            return
        events = await runtime.events(run, everything=True)
        outcome = await runtime.outcome(run)
    printer = EventPrinter(cli.out, whole=True)
    for event in events:
        printer.print_event(event)
    print_plans(cli.out, events)
    if outcome.status == "running":
        cli.out.line(
            f"It has not ended. If its process is gone: {cli.format_command('resume', run)}"
        )


async def resume_run(cli: Cli, run: RunId, user: UserName = None) -> int:
    """Continue a run after a crash or Ctrl-C."""
    async with cli.runtime() as runtime:
        return await cli.follow(runtime, await runtime.resume(run, user=user))


async def cancel_run(cli: Cli, run: RunId, user: UserName = None) -> None:
    """Stop a run, and withdraw its pending approvals."""
    async with cli.runtime() as runtime:
        await cli.follow(runtime, await runtime.cancel(run, user=user))


async def print_graph(cli: Cli, agent: AgentName = None) -> None:
    """Print an agent's graph as Mermaid."""
    async with cli.runtime() as runtime:
        chart = runtime.mermaid(agent)
    cli.out.record({"mermaid": chart})
    cli.out.line(chart)
