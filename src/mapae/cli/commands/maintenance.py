"""Commands that back up, restore and move the journal, and replace its key."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.commands.audit import administrator, open_audit, plural
from mapae.cli.context import EXIT_FAILED, EXIT_OK, Cli


async def backup(
    cli: Cli, file: Annotated[Path, Argument(metavar="FILE", help="A new file.")]
) -> None:
    """Copy the journal and its seals to one file, without stopping runs."""
    async with open_audit(cli) as audit:
        await audit.backup(file, by=administrator())
    cli.out.record({"file": str(file), "key": str(audit.journal.keys.file)})
    cli.out.line(
        f"Wrote {file}. It opens only with {audit.journal.keys.file}: store that separately."
    )


async def restore_backup(
    cli: Cli,
    file: Annotated[Path, Argument(metavar="FILE", help="What `mapae backup` wrote.")],
    replace: Annotated[bool, Option("--replace", help="Discard the database's contents.")] = False,
    unverified: Annotated[
        bool, Option("--unverified", help="Restore even if verification fails. This is recorded.")
    ] = False,
) -> None:
    """Restore a backup, and pause all changes. Stop servers and workers first."""
    from mapae.audit.backup import restore
    from mapae.config.loader import load

    config = load(cli.config)
    restored = await restore(config, file, administrator(), replace=replace, unverified=unverified)
    cli.out.record(restored.to_json())
    cli.out.line(f"Restored {file}.")
    for run in restored.stopped:
        cli.out.line(f"Run {run} was running, and is now stopped.")
    for call in restored.unknown:
        settle = cli.format_command("resolve", call, "--user", "USER")
        cli.out.line(f"Call {call} may have run since. Check, then: {settle} --done|--not-done")
    cli.out.line(f"Changes are paused until: {cli.format_command('unpause')}")


async def migrate(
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
        cli.out.line("The journal was moved, but failed verification. ", report.fault)
    else:
        moved = f"{plural(report.events, 'event')} in {plural(report.runs, 'run')}"
        cli.out.line(f"Moved and verified {moved}.")
    database = audit.journal.database
    cli.out.line(f"Now set `storage.url` in {cli.config} to that URL.")
    if database.folder != audit.config.path(audit.config.storage.folder or ".mapae"):
        cli.out.line(f"Set `storage.folder` to {database.folder}.")
    cli.out.line(f"{database.engine.url.database} is now read-only. Delete it once the move works.")
    return EXIT_OK if report.ok else EXIT_FAILED


async def rotate_key(cli: Cli) -> None:
    """Replace the master key. Earlier backups then open only with a copy of the old one."""
    async with open_audit(cli) as audit:
        await audit.rotate_key(by=administrator())
    cli.out.record({"key": str(audit.journal.keys.file)})
    cli.out.line(f"{audit.journal.keys.file} holds a new key. Earlier backups need the old one.")
    cli.out.line(
        "Store a copy of the new key, make a new backup, then destroy the old key's copies."
    )
