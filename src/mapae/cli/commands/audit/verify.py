from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.auditing import counted, open_audit
from mapae.cli.context import FINE, STOPPED, Cli
from mapae.errors import UsageError


async def command(
    cli: Cli,
    export: Annotated[
        Path | None, Argument(metavar="[EXPORT]", help="Check this file, not the database.")
    ] = None,
    public_key: Annotated[
        Path | None,
        Option(metavar="FILE", help="From `audit key`. With it, an export needs no config."),
    ] = None,
) -> int:
    """Check events, seals and indexes, and name the first fault."""
    from mapae.audit.export import read_public_key, verify_export

    try:
        key = read_public_key(public_key.read_bytes()) if public_key else None
    except OSError as error:
        raise UsageError(f"{public_key} cannot be read: {error.strerror}.") from error
    if export and key:
        report = verify_export(export, key)
    elif export and not cli.config.exists():
        raise UsageError("Give --public-key FILE, which `mapae audit key` prints on the server.")
    else:
        async with open_audit(cli) as audit:
            if export:
                report = verify_export(export, read_public_key((await audit.public_key()).encode()))
            else:
                report = await audit.verify(key)

    cli.out.record(report.to_json())
    for note in report.notes:
        cli.out.line(note)
    if report.fault:
        cli.out.line(("Fault: ", "bold red"), report.fault)
        return STOPPED
    cli.out.line(
        ("Verified: ", "bold green"),
        f"{counted(report.events, 'event')} in {counted(report.runs, 'run')}, "
        f"and {counted(report.seals, 'seal')}.",
        f" Not sealed yet: {counted(report.unsealed, 'event')}." if report.unsealed else "",
    )
    return FINE
