"""Commands that create, demonstrate and check a project."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mapae.cli.context import EXIT_FAILED, EXIT_OK, Cli
from mapae.cli.options import KeyVariable, ModelName, ServerUrl
from mapae.errors import UsageError
from mapae.whole_files import whole_file


async def init(
    cli: Cli,
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="By default the current folder.")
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
    """Write a starter project: the demo's shop, or a contract for each of your tools."""
    from mapae.demo.shop_project import model_server_entry, timezone_line, write_project

    if folder:
        cli.config = folder / cli.config.name
    if not (mcp or openapi or api_url or token_env):
        for file in write_project(cli.config, url, model, api_key_env):
            cli.out.record({"file": str(file)})
            cli.out.line(f"Wrote {file}")
        cli.out.line("Next: ", (cli.format_command("run", "Where is order O-1001?"), "bold"))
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
        with whole_file(file) as opened:
            opened.write(f"{models}\n{timezone_line()}\n{text}".encode())
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    if mcp and (not api_key_env or api_key_env in os.environ):
        async with cli.runtime():  # pins the definitions that are about to be reviewed
            pass
    cli.out.record({"file": str(file)})
    cli.out.line(
        f"Wrote {file}. Review each tool in it, then: ", (cli.format_command("tools"), "bold")
    )


async def demo(
    cli: Cli,
    url: ServerUrl = "",
    model: ModelName = "",
    api_key_env: KeyVariable = "",
    language: Annotated[
        Literal["ko", "en"] | None,
        Option(help="The requests' language. By default a mix."),
    ] = None,
    serve: Annotated[
        bool, Option("--serve", help="Serve the shop's console, to try it yourself.")
    ] = False,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="For --serve.")] = 8080,
) -> int:
    """Watch a real model work in a small shop.

    It looks up an order, reads the rules, and gets from a phone number to a refund that two
    people approve. The shop is written to a new temporary folder each time, so -c has no effect.
    """
    from mapae.cli.demo_output import TerminalDemoOutput
    from mapae.demo.scenario import Scenario
    from mapae.demo.shop_project import write_temporary_project

    cli.config = write_temporary_project(url, model, api_key_env)
    if serve:
        from mapae.cli.demo_output import serve_demo

        await serve_demo(cli, port, language)
        return EXIT_OK
    async with cli.runtime() as runtime:
        passed = await Scenario(runtime, TerminalDemoOutput(cli, runtime), cli.config.parent).run(
            language
        )
    cli.out.line("\nInspect the runs:    ", (cli.format_command("runs"), "bold"))
    cli.out.line("A shop of your own:  ", ("mapae init shop", "bold"))
    return EXIT_OK if passed else EXIT_FAILED


_MARKS = {
    "ok": ("  ✓ ", "green"),
    "info": ("  · ", "dim"),
    "warning": ("  ! ", "bold yellow"),
    "failed": ("  ✗ ", "bold red"),
}


async def doctor(cli: Cli) -> int:
    """Check the model server, sources and config, and suggest fixes.

    Each model is asked for a real call of a made-up tool. None of your tools is run.
    """
    from mapae.config.loader import load
    from mapae.doctor.checks import run_checks

    heading, statuses = "", []
    async for finding in run_checks(load(cli.config), cli.out.notice):
        statuses.append(finding.status)
        cli.out.record(finding._asdict())
        if finding.check != heading:
            heading = finding.check
            cli.out.line(("Config" if heading == "config" else f"{heading.title()}s", "bold"))
        subject = (f"{finding.subject}: ", "bold")
        cli.out.line(subject, finding.text, margin=_MARKS[finding.status], hang="    ")
        if finding.fix:
            cli.out.line(finding.fix, margin=("    Fix: ", "cyan"), hang=" " * 9)
    cli.out.line(f"\nFailed: {statuses.count('failed')}. Warnings: {statuses.count('warning')}.")
    return EXIT_FAILED if "failed" in statuses else EXIT_OK
