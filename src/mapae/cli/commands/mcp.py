from mapae.cli.context import Cli
from mapae.cli.options import AgentName, UserName


async def command(cli: Cli, user: UserName = None, agent: AgentName = None) -> None:
    """Offer an agent's tools to an MCP client, over standard input and output."""
    from mapae.server.mcp import serve_stdio

    async with cli.runtime() as runtime:
        await serve_stdio(runtime, user, agent)
