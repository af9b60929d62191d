from mapae.cli.context import Cli
from mapae.cli.options import AgentName, ConversationId, UserName


async def command(
    cli: Cli, user: UserName = None, agent: AgentName = None, conversation: ConversationId = None
) -> None:
    """Hold a conversation, and confirm changes in place."""
    from mapae.cli.dialogue import Dialogue

    async with cli.runtime() as runtime:
        await Dialogue(cli, runtime, user, agent, conversation).hold()
