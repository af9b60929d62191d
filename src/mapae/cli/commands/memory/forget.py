from typing import Annotated

from typer import Argument

from mapae.cli.context import Cli
from mapae.cli.options import UserName


async def command(
    cli: Cli,
    topic: Annotated[str, Argument(metavar="TOPIC", help="As `mapae memory list` shows it.")],
    user: UserName = None,
) -> None:
    """Delete an entry, and keep its value out of the turns that the model is shown."""
    async with cli.runtime() as runtime:
        person = await runtime.people.identify(user, must_exist=True)
        entry = await runtime.memory.forget(person, topic)
    cli.out.record({"topic": entry.topic, "forgotten": True})
    cli.out.line(f"Forgot {entry.topic}.")
