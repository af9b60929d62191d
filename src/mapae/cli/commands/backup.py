from pathlib import Path
from typing import Annotated

from typer import Argument

from mapae.cli.auditing import administrator, open_audit
from mapae.cli.context import Cli


async def command(
    cli: Cli, file: Annotated[Path, Argument(metavar="FILE", help="A new file.")]
) -> None:
    """Copy the journal and its seals to one file, while runs go on."""
    async with open_audit(cli) as audit:
        await audit.backup(file, by=administrator())
    cli.out.record({"file": str(file), "key": str(audit.journal.keys.file)})
    cli.out.line(f"Wrote {file}. It opens only with {audit.journal.keys.file}: keep that apart.")
