from typing import Annotated

from typer import Argument

from mapae.cli.context import Cli
from mapae.cli.options import AgentName, ConversationId, UserName


async def command(
    cli: Cli,
    message: Annotated[str, Argument(metavar="MESSAGE", help="What to ask the agent.")],
    user: UserName = None,
    agent: AgentName = None,
    conversation: ConversationId = None,
) -> int:
    """Send one request, and print what happens."""
    async with cli.runtime() as runtime:
        cursor = await runtime.start(message, user=user, agent=agent, conversation=conversation)
        return await cli.follow(runtime, cursor)
