from contextlib import suppress
from typing import Annotated

from typer import Argument

from mapae.cli.context import Cli


async def command(
    cli: Cli,
    source: Annotated[str, Argument(metavar="SOURCE", help="An MCP source.")],
    uri: Annotated[str, Argument(metavar="[URI]", help="The one to print.")] = "",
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
        with suppress(RemoteError):  # many servers have no templates, and say so with an error
            entries += await server.listing("resource_templates")
    for entry in entries:
        cli.out.record(entry)
    rows = [[e.get("uri") or e["uriTemplate"], e.get("description") or e["name"]] for e in entries]
    cli.out.table(["URI", "ABOUT"], rows)
