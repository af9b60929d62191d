from mapae.cli.context import Cli
from mapae.cli.options import UserName


async def command(cli: Cli, user: UserName = None) -> None:
    """List a user's entries, newest first, with their real values."""
    async with cli.runtime() as runtime:
        entries = await runtime.memory.entries(await runtime.people.identify(user, must_exist=True))
    rows, zone = [], runtime.config.zone
    for entry in entries:
        cli.out.record(entry.model_dump())
        dates = (f"{moment.astimezone(zone):%Y-%m-%d}" for moment in (entry.at, entry.expires))
        rows.append([entry.topic, entry.kind, *dates, entry.source, entry.value])
    cli.out.table(
        ["TOPIC", "KIND", "DATE", "EXPIRES", "SOURCE", "VALUE"], rows, "Nothing is remembered."
    )
