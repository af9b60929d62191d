from mapae.cli.context import Cli
from mapae.cli.options import AgentName


async def command(cli: Cli, agent: AgentName = None) -> None:
    """Print an agent's graph as Mermaid."""
    async with cli.runtime() as runtime:
        chart = runtime.mermaid(agent)
    cli.out.record({"mermaid": chart})
    cli.out.line(chart)
