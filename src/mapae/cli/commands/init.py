import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.cli.options import KeyVariable, ModelName, ServerUrl
from mapae.errors import UsageError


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
    from mapae.demo.shop_project import model_server_entry, timezone_line, write_project

    if folder:
        cli.config = folder / cli.config.name
    if not (mcp or openapi or api_url or token_env):
        for file in write_project(cli.config, url, model, api_key_env):
            cli.out.record({"file": str(file)})
            cli.out.line(f"Wrote {file}")
        cli.out.line("Next: ", (cli.spell("run", "Where is order O-1001?"), "bold"))
        return

    from mapae.demo import draft_config

    file, models = (
        cli.config,
        draft_config.models_section(model_server_entry(url, model, api_key_env)),
    )
    text = draft_config.sources_section(file.parent, mcp, openapi, api_url, token_env)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        text += "\n" + await draft_config.tools_section(file.absolute(), text)
        if file.exists():
            cli.out.notice(f"{file} exists, so nothing was written. Add this to it:")
            cli.out.record({"text": text})
            cli.out.line(text)
            return
        file.write_text(f"{models}\n{timezone_line()}\n{text}", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename}: {error.strerror}.") from None
    if mcp and (not api_key_env or api_key_env in os.environ):
        async with cli.runtime():  # pins the definitions that are about to be reviewed
            pass
    cli.out.record({"file": str(file)})
    cli.out.line(f"Wrote {file}. Review each tool in it, then: ", (cli.spell("tools"), "bold"))
