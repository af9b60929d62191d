from typing import Annotated

from typer import Option

from mapae.cli.context import Cli


async def command(
    cli: Cli,
    user: Annotated[
        str | None, Option("--user", metavar="USER", help="Only those offered to this user.")
    ] = None,
    agent: Annotated[
        str | None, Option("--agent", metavar="AGENT", help="Only those that this agent offers.")
    ] = None,
) -> None:
    """List the tools as the model sees them, each with its risk."""
    from mapae.cli.signature import signature

    async with cli.runtime() as runtime:
        await runtime.catalog.refresh()
        everything = list(runtime.catalog.tools.values())
        tools = await runtime.tools(user=user, agent=agent) if user or agent else everything
    for tool in tools:
        about = {"name": tool.name, "source": tool.source, "risk": tool.risk}
        cli.out.record(about | tool.spec.model_dump())
    rows = [[tool.name, tool.source, tool.risk, signature(tool.spec.parameters)] for tool in tools]
    cli.out.table(["NAME", "SOURCE", "RISK", "PARAMETERS"], rows)
