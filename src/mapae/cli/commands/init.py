from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.cli.options import KeyVariable, ModelName, ServerUrl


async def command(
    cli: Cli,
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="Where; by default, here.")
    ] = None,
    url: ServerUrl = "",
    model: ModelName = "",
    api_key_env: KeyVariable = "",
    mcp: Annotated[
        str, Option("--mcp", metavar="URL|COMMAND", help="Start from this MCP server's tools.")
    ] = "",
    openapi: Annotated[
        str, Option("--openapi", metavar="FILE", help="Start from this document's operations.")
    ] = "",
    api_url: Annotated[
        str, Option("--api-url", metavar="URL", help="Where the --openapi service is.")
    ] = "",
    token_env: Annotated[
        str, Option("--token-env", metavar="NAME", help="The variable with the source's token.")
    ] = "",
) -> None:
    """Write a starter project. It is the demo's shop, or a contract for each of your tools."""
    from mapae.demo.project import write_project

    if folder:
        cli.config = folder / cli.config.name
    if mcp or openapi or api_url or token_env:
        from mapae.cli.connect import init_connected

        await init_connected(cli, mcp, openapi, api_url, token_env, (url, model, api_key_env))
        return
    for file in write_project(cli.config, url, model, api_key_env):
        cli.out.record({"file": str(file)})
        cli.out.line(f"Wrote {file}")
    cli.out.line("Next: ", (cli.spell("run", "Where is order O-1001?"), "bold"))
