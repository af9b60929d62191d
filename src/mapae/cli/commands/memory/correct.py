from typing import Annotated

from typer import Argument

from mapae.cli.context import Cli
from mapae.cli.options import UserName


async def command(
    cli: Cli,
    topic: Annotated[str, Argument(metavar="TOPIC", help="As `mapae memory list` shows it.")],
    value: Annotated[str, Argument(metavar="VALUE", help="What is right.")],
    user: UserName = None,
) -> None:
    """Give an entry another value."""
    async with cli.runtime() as runtime:
        person = await runtime.people.identify(user, must_exist=True)
        entry = await runtime.memory.correct(person, topic, value)
    cli.out.record(entry.model_dump())
    cli.out.line(f"{entry.topic}: {entry.value}")
