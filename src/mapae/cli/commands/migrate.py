from typing import Annotated

from typer import Option

from mapae.cli.auditing import administrator, counted, open_audit
from mapae.cli.context import FINE, STOPPED, Cli


async def command(
    cli: Cli,
    to: Annotated[
        str, Option(metavar="URL", help="An empty database. Put its password in PGPASSWORD.")
    ],
) -> int:
    """Move the journal from SQLite to PostgreSQL. Stop the server first."""
    async with open_audit(cli) as audit:
        report = await audit.migrate(to, by=administrator())
    cli.out.record(report.to_json())
    if report.fault:
        cli.out.line("It has moved, but does not verify. ", report.fault)
    else:
        moved = f"{counted(report.events, 'event')} in {counted(report.runs, 'run')}"
        cli.out.line(f"Moved and verified {moved}.")
    database = audit.journal.database
    cli.out.line(f"Now set `storage.url` in {cli.config} to that URL.")
    if database.folder != audit.config.path(audit.config.storage.folder or ".mapae"):
        cli.out.line(f"Set `storage.folder` to {database.folder}.")
    cli.out.line(
        f"{database.engine.url.database} takes no more writes. Delete it when all is well."
    )
    return FINE if report.ok else STOPPED
