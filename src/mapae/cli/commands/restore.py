from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.auditing import administrator
from mapae.cli.context import Cli


async def command(
    cli: Cli,
    file: Annotated[Path, Argument(metavar="FILE", help="What `mapae backup` wrote.")],
    replace: Annotated[bool, Option("--replace", help="Lose what the database holds now.")] = False,
    unverified: Annotated[
        bool, Option("--unverified", help="Also if the backup has a fault. This is recorded.")
    ] = False,
) -> None:
    """Bring back a backup, with all changes paused. Stop servers and workers first."""
    from mapae.audit.backup import restore
    from mapae.config.loader import load

    config = load(cli.config)
    restored = await restore(config, file, administrator(), replace=replace, unverified=unverified)
    cli.out.record(restored.to_json())
    cli.out.line(f"Restored {file}.")
    for run in restored.stopped:
        cli.out.line(f"Run {run} was working, and is now stopped.")
    for call in restored.unknown:
        settle = cli.spell("resolve", call, "--user", "USER")
        cli.out.line(f"Call {call} may have run since. Check, then: {settle} --done|--not-done")
    cli.out.line(f"Changes are paused until: {cli.spell('unpause')}")
