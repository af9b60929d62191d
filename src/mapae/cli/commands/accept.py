import difflib
import json
from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import FINE, STOPPED, Cli
from mapae.cli.options import UserName
from mapae.errors import MapaeError, UsageError, nearest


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
    from mapae.sources.remote import RemoteSource
    from mapae.values import visible

    async with cli.runtime() as runtime:
        remote = {n: s for n, s in runtime.catalog.sources.items() if isinstance(s, RemoteSource)}
        if source not in remote:
            raise UsageError(f"There is no MCP or A2A source {source!r}.{nearest(source, remote)}")
        server = remote[source]
        await server.tools()
        if server.problem or server.live is None:
            raise MapaeError(f"The source {source} is down. {server.problem}")
        held = {runtime.journal.digest(n, server.live[n])[:12]: n for n in server.held}
        if stale := set(digests or ()) - held.keys():
            raise UsageError(
                f"{min(stale)} is not a waiting change; the tool may have changed again."
            )
        chosen = {d: name for d, name in held.items() if everything or d in (digests or ())}
        for digest, name in held.items():
            old, new = server.pins[name], server.live[name]
            about = {"tool": name, "digest": digest, "accepted": digest in chosen}
            cli.out.record(about | {"pinned": old, "now": new})
            cli.out.line((name, "bold"))
            for line in list(difflib.unified_diff(_lines(old), _lines(new)))[3:]:
                cli.out.line(
                    (visible(line), {"+": "green", "-": "red"}.get(line[0], "dim")), margin="  "
                )
            if digest not in chosen:
                cli.out.line("To accept: ", (cli.spell("accept", source, digest), "bold"))
        if chosen:
            accepted = {name: server.live[name] for name in chosen.values()}
            person = await runtime.people.identify(user)
            details = {"source": source, "tools": list(accepted), "digests": list(chosen)}
            await runtime.journal.administer(person, "definitions_accepted", details)
            await server.accept(accepted)
            cli.out.line(f"Accepted {', '.join(accepted)}.")
        elif not held:
            cli.out.line(f"The tools of {source} are as they were pinned.")
        return FINE if len(chosen) == len(held) else STOPPED


def _lines(definition: object) -> list[str]:
    return json.dumps(definition, indent=1, ensure_ascii=False, sort_keys=True).split("\n")
