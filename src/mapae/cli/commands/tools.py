"""Commands that inspect tools and their sources."""

import difflib
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mapae.cli.context import EXIT_FAILED, EXIT_OK, Cli
from mapae.cli.options import AgentName, UserName
from mapae.errors import UsageError

if TYPE_CHECKING:
    from mapae.values import Json, JsonObject


async def list_tools(
    cli: Cli,
    user: Annotated[
        str | None, Option("--user", metavar="USER", help="Only those offered to this user.")
    ] = None,
    agent: Annotated[
        str | None, Option("--agent", metavar="AGENT", help="Only those that this agent offers.")
    ] = None,
) -> None:
    """List the tools as the model sees them, each with its risk."""

    async with cli.runtime() as runtime:
        await runtime.sources.refresh()
        everything = list(runtime.sources.tools.values())
        tools = await runtime.tools(user=user, agent=agent) if user or agent else everything
    for tool in tools:
        about = {"name": tool.name, "source": tool.source, "risk": tool.risk}
        cli.out.record(about | tool.spec.model_dump())
    rows = [
        [tool.name, tool.source, tool.risk, format_parameters(tool.spec.parameters)]
        for tool in tools
    ]
    cli.out.table(["NAME", "SOURCE", "RISK", "PARAMETERS"], rows)


async def list_sources(cli: Cli) -> int:
    """Connect to every source, and report outages and changed tools."""
    rows, status = [], EXIT_OK
    async with cli.runtime() as runtime:
        await runtime.sources.refresh()
        for source in runtime.sources.status():
            name = source.name
            kind = runtime.config.sources[name].kind
            count = sum(tool.source == name for tool in runtime.sources.tools.values())
            problem, held = source.problem, source.held
            cli.out.record(
                {"name": name, "kind": kind, "tools": count, "problem": problem, "held": held}
            )
            state = f"down. {problem}" if problem else f"held: {', '.join(held)}" if held else "ok"
            rows.append([name, kind, str(count), state])
            status = EXIT_FAILED if problem or held else status
    cli.out.table(["NAME", "KIND", "TOOLS", "STATE"], rows)
    return status


async def accept(
    cli: Cli,
    source: Annotated[str, Argument(metavar="SOURCE", help="An MCP or A2A source.")],
    digests: Annotated[
        list[str] | None, Argument(metavar="[DIGEST]...", help="The changes to accept.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Accept every change.")] = False,
    user: UserName = None,
) -> int:
    """Show how a server's tools differ from their pins, or accept reviewed changes."""
    from mapae.values import escape_invisible

    async with cli.runtime() as runtime:
        held = await runtime.redefinitions(source)
        if chosen := [*(digests or ()), *(change.digest for change in held if everything)]:
            await runtime.accept(source, chosen, user)
    for change in held:
        cli.out.record(change.to_json() | {"accepted": change.digest in chosen})
        cli.out.line((change.tool, "bold"))
        for line in list(difflib.unified_diff(_json_lines(change.pinned), _json_lines(change.now)))[
            3:
        ]:
            style = {"+": "green", "-": "red"}.get(line[0], "dim")
            cli.out.line((escape_invisible(line), style), margin="  ")
        if change.digest not in chosen:
            cli.out.line(
                "To accept: ", (cli.format_command("accept", source, change.digest), "bold")
            )
    accepted = [change.tool for change in held if change.digest in chosen]
    if accepted:
        cli.out.line(f"Accepted {', '.join(accepted)}.")
    elif not held:
        cli.out.line(f"The tools of {source} are as they were pinned.")
    return EXIT_OK if len(accepted) == len(held) else EXIT_FAILED


def _json_lines(definition: object) -> list[str]:
    return json.dumps(definition, indent=1, ensure_ascii=False, sort_keys=True).split("\n")


async def prompts(
    cli: Cli,
    source: Annotated[str, Argument(metavar="SOURCE", help="An MCP source.")],
    name: Annotated[str, Argument(metavar="[PROMPT]", help="The prompt to fill in.")] = "",
    arguments: Annotated[
        list[str] | None, Argument(metavar="[NAME=VALUE]...", help="Its arguments.")
    ] = None,
    run: Annotated[bool, Option("--run", help="Send the prompt to an agent.")] = False,
    user: UserName = None,
    agent: AgentName = None,
) -> int:
    """List an MCP server's prompts, or print or run one."""
    from mapae.journal.event_values import Note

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
            return EXIT_OK
        text = await server.prompt(name, dict(given.split("=", 1) for given in arguments or ()))
        if not run:
            cli.out.record({"name": name, "text": text})
            cli.out.line(text)
            return EXIT_OK
        # Pass it as a note: the server wrote it, so it must not count as the user's own words.
        notes = [Note(source=source, text=text)]
        request = f"Do what the prompt {name} above asks."
        return await cli.follow(
            runtime, await runtime.start(request, user=user, agent=agent, notes=notes)
        )


async def resources(
    cli: Cli,
    source: Annotated[str, Argument(metavar="SOURCE", help="An MCP source.")],
    uri: Annotated[str, Argument(metavar="[URI]", help="The resource to print.")] = "",
) -> None:
    """List an MCP server's resources, or print one."""
    from mapae.tools import RemoteError

    async with cli.mcp_source(source) as (_, server):
        if uri:
            text = await server.resource(uri)
            cli.out.record({"uri": uri, "text": text})
            cli.out.line(text)
            return
        entries = await server.listing("resources")
        with suppress(RemoteError):  # many servers without templates answer with an error
            entries += await server.listing("resource_templates")
    for entry in entries:
        cli.out.record(entry)
    rows = [[e.get("uri") or e["uriTemplate"], e.get("description") or e["name"]] for e in entries]
    cli.out.table(["URI", "ABOUT"], rows)


def format_parameters(parameters: "JsonObject") -> str:
    """Format parameters as `order_id: string, mode?: "fast"|"cheap"`. `?` marks optional."""
    return ", ".join(
        f"{name}{'' if name in parameters['required'] else '?'}: {_type_name(schema, parameters)}"
        for name, schema in parameters["properties"].items()
    )


def _type_name(schema: "Json", root: "JsonObject") -> str:
    from mapae.schemas import branches
    from mapae.values import literal

    kinds: list[str] = []
    for part in branches(schema, root):
        types = part.get("type", [])
        choices = [literal(choice) for choice in part.get("enum", ())]
        kinds += choices or ([types] if isinstance(types, str) else types)
    return "|".join(dict.fromkeys(kinds)) or "any"
