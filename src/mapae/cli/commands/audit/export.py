import os
import sys
from datetime import date, datetime, time, timedelta, tzinfo
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from mapae.cli.auditing import administrator, counted, open_audit
from mapae.cli.context import Cli
from mapae.errors import UsageError

_WHEN = "A day or a time, such as 2026-03-01 or 2026-03-01T09:00, in `timezone` unless it says."


async def command(
    cli: Cli,
    since: Annotated[str, Option(metavar="WHEN", help=_WHEN)] = "",
    until: Annotated[str, Option(metavar="WHEN", help="Likewise. A day is included whole.")] = "",
    user: Annotated[str, Option("--user", metavar="USER", help="They asked, or acted on it.")] = "",
    tool: Annotated[str, Option("--tool", metavar="TOOL", help="It called this tool.")] = "",
    format: Annotated[
        Literal["jsonl", "csv"] | None, Option(help="By default jsonl, or csv for a .csv file.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Not to standard output.")
    ] = None,
) -> None:
    """Write the facts of whole runs: JSON Lines with their seals, or CSV for a spreadsheet."""
    from mapae.audit import Query
    from mapae.config.loader import load

    zone = load(cli.config).zone
    query = Query(
        since=_moment(since, 0, zone), until=_moment(until, 1, zone), user=user, tool=tool
    )
    if query.since and query.until and query.since >= query.until:
        raise UsageError("--since must come before --until.")
    format = format or ("csv" if output and output.suffix.lower() == ".csv" else "jsonl")
    if cli.out.as_json and format == "csv" and not output:
        raise UsageError("With --json, CSV needs a file: give --output.")
    async with open_audit(cli) as audit:
        try:
            with output.open("xb") if output else os.fdopen(os.dup(cli.out.fileno()), "wb") as file:
                runs = await audit.export(file, query, by=administrator(), format=format)
        except BrokenPipeError:
            sys.exit(1)
        except OSError as error:
            raise UsageError(
                f"{output or 'The export'} cannot be written: {error.strerror}."
            ) from error
    if output:
        cli.out.record({"file": str(output), "runs": runs})
        cli.out.line(f"Wrote {counted(runs, 'run')} to {output}.")


def _moment(text: str, days_later: int, zone: tzinfo | None) -> datetime | None:
    if not (text := text.strip()):
        return None
    try:
        if len(text) > len("2026-03-01"):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(zone)
        day = date.fromisoformat(text) + timedelta(days_later)
        return datetime.combine(day, time(), zone).astimezone(zone)
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not a time. {_WHEN}") from None
