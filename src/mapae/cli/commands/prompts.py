from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import FINE, Cli
from mapae.cli.options import AgentName, UserName
from mapae.errors import UsageError


async def command(
    cli: Cli,
    source: Annotated[str, Argument(metavar="SOURCE", help="An MCP source.")],
    name: Annotated[str, Argument(metavar="[PROMPT]", help="The one to fill in.")] = "",
    arguments: Annotated[
        list[str] | None, Argument(metavar="[NAME=VALUE]...", help="Its arguments.")
    ] = None,
    run: Annotated[bool, Option("--run", help="Give it to an agent.")] = False,
    user: UserName = None,
    agent: AgentName = None,
) -> int:
    """List an MCP server's prompts, or print or run one."""
    from mapae.journal.parts import Note

    if not all("=" in argument for argument in arguments or ()) or (run and not name):
        raise UsageError("Name a prompt, and give its arguments as NAME=VALUE.")
    async with cli.mcp_source(source) as (runtime, server):
        if not name:
            rows = []
            for prompt in await server.listing("prompts"):
                cli.out.record(prompt)
                takes = [
                    a["name"] + "?" * (not a.get("required")) for a in prompt.get("arguments", ())
                ]
                rows.append([prompt["name"], ", ".join(takes), prompt.get("description", "")])
            cli.out.table(["NAME", "ARGUMENTS", "ABOUT"], rows)
            return FINE
        text = await server.prompt(name, dict(given.split("=", 1) for given in arguments or ()))
        if not run:
            cli.out.record({"name": name, "text": text})
            cli.out.line(text)
            return FINE
        # As a note: the server wrote it, so it must not pass for the user's own words.
        notes = [Note(source=source, text=text)]
        request = f"Do what the prompt {name} above asks."
        return await cli.follow(
            runtime, await runtime.start(request, user=user, agent=agent, notes=notes)
        )
