import difflib
import json
from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import FINE, STOPPED, Cli
from mapae.cli.options import UserName


async def command(
    cli: Cli,
    source: Annotated[str, Argument(metavar="SOURCE", help="An MCP or A2A source.")],
    digests: Annotated[
        list[str] | None, Argument(metavar="[DIGEST]...", help="The changes to accept.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Accept every change.")] = False,
    user: UserName = None,
) -> int:
    """Show how a server's tools differ from their pins, or accept changes that you have read."""
    from mapae.values import escape_invisible

    async with cli.runtime() as runtime:
        held = await runtime.redefinitions(source)
        if chosen := [*(digests or ()), *(change.digest for change in held if everything)]:
            await runtime.accept(source, chosen, user)
    for change in held:
        cli.out.record(change.to_json() | {"accepted": change.digest in chosen})
        cli.out.line((change.tool, "bold"))
        for line in list(difflib.unified_diff(_lines(change.pinned), _lines(change.now)))[3:]:
            style = {"+": "green", "-": "red"}.get(line[0], "dim")
            cli.out.line((escape_invisible(line), style), margin="  ")
        if change.digest not in chosen:
            cli.out.line("To accept: ", (cli.spell("accept", source, change.digest), "bold"))
    accepted = [change.tool for change in held if change.digest in chosen]
    if accepted:
        cli.out.line(f"Accepted {', '.join(accepted)}.")
    elif not held:
        cli.out.line(f"The tools of {source} are as they were pinned.")
    return FINE if len(accepted) == len(held) else STOPPED


def _lines(definition: object) -> list[str]:
    return json.dumps(definition, indent=1, ensure_ascii=False, sort_keys=True).split("\n")
