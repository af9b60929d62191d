"""Commands that search, verify and export the audit trail."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from mapae.cli.context import EXIT_FAILED, EXIT_OK, Cli
from mapae.cli.options import Limit, Since, Until, parse_period
from mapae.errors import UsageError
from mapae.whole_files import whole_file

if TYPE_CHECKING:
    from mapae.audit import Audit
    from mapae.users import User


Value = Annotated[
    str, Option("--value", metavar="VALUE", help="The exact value of an argument, or a reference.")
]


@asynccontextmanager
async def open_audit(cli: Cli) -> "AsyncIterator[Audit]":
    from mapae.audit import Audit
    from mapae.config.loader import load

    async with Audit.open(load(cli.config)) as audit:
        yield audit


def administrator() -> "User":
    """Return the OS account as the actor. In these commands `--user` is the subject instead."""
    from mapae.users import User, os_account

    return User(id=os_account())


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


async def verify(
    cli: Cli,
    export: Annotated[
        Path | None, Argument(metavar="[EXPORT]", help="Check this file, not the database.")
    ] = None,
    public_key: Annotated[
        Path | None,
        Option(metavar="FILE", help="From `audit key`. With it, an export needs no config."),
    ] = None,
) -> int:
    """Check events, seals and indexes, and report the first problem."""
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
        return EXIT_FAILED
    cli.out.line(
        ("Verified: ", "bold green"),
        f"{plural(report.events, 'event')} in {plural(report.runs, 'run')}, "
        f"and {plural(report.seals, 'seal')}.",
        f" Not sealed yet: {plural(report.unsealed, 'event')}." if report.unsealed else "",
    )
    return EXIT_OK


async def changes(
    cli: Cli,
    value: Value = "",
    user: Annotated[
        str, Option("--user", metavar="USER", help="Changes they requested or decided on.")
    ] = "",
    tool: Annotated[str, Option("--tool", metavar="TOOL", help="Changes by this tool.")] = "",
    since: Since = "",
    until: Until = "",
    limit: Limit = 1000,
) -> None:
    """List changes, newest first: who asked, the values, who signed, and the outcome."""
    from mapae.audit import Query
    from mapae.server.rendering.run_summary import format_values
    from mapae.values import local_time

    async with open_audit(cli) as audit:
        start, end = parse_period(since, until, zone := audit.config.zone)
        query = Query(
            since=start, until=end, user=user.strip(), tool=tool.strip(), value=value.strip()
        )
        found = await audit.changes(query, limit=limit + 1)
    rows = []
    for one in found[:limit]:
        cli.out.record(one.to_json())
        facts = [one.call, local_time(one.at, zone), one.user, one.tool, ", ".join(one.approvers)]
        rows.append([*facts, one.state, one.reference, format_values(one.arguments)])
    headings = ["CALL", "AT", "USER", "TOOL", "APPROVERS", "STATUS", "REFERENCE", "VALUES"]
    cli.out.table(headings, rows, "No changes match.")
    if len(found) > limit:
        cli.out.notice("There are more. Raise --limit, or narrow the search.")


async def export(
    cli: Cli,
    since: Since = "",
    until: Until = "",
    user: Annotated[
        str, Option("--user", metavar="USER", help="Runs they requested or acted on.")
    ] = "",
    tool: Annotated[str, Option("--tool", metavar="TOOL", help="Runs that called this tool.")] = "",
    value: Value = "",
    format: Annotated[
        Literal["jsonl", "csv"] | None, Option(help="By default jsonl, or csv for a .csv file.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write to this new file.")
    ] = None,
) -> None:
    """Export runs' facts as JSON Lines with their seals, or as CSV."""
    from mapae.audit import Query
    from mapae.config.loader import load

    start, end = parse_period(since, until, load(cli.config).zone)
    query = Query(since=start, until=end, user=user, tool=tool, value=value.strip())
    format = format or ("csv" if output and output.suffix.lower() == ".csv" else "jsonl")
    if cli.out.as_json and format == "csv" and not output:
        raise UsageError("With --json, CSV needs a file: give --output.")
    if output and os.path.lexists(output):
        raise UsageError(f"{output} exists already; name a new file for the export.")
    async with open_audit(cli) as audit:
        try:
            opened = whole_file(output) if output else os.fdopen(os.dup(cli.out.fileno()), "wb")
            with opened as file:
                runs = await audit.export(file, query, by=administrator(), format=format)
        except BrokenPipeError:
            sys.exit(1)
        except OSError as error:
            raise UsageError(
                f"{output or 'The export'} cannot be written: {error.strerror}."
            ) from error
    if output:
        cli.out.record({"file": str(output), "runs": runs})
        cli.out.line(f"Wrote {plural(runs, 'run')} to {output}.")


async def print_public_key(cli: Cli) -> None:
    """Print the public key that verifies seals and exports."""
    async with open_audit(cli) as audit:
        key = await audit.public_key()
    cli.out.record({"public_key": key})
    cli.out.line(key.strip())
