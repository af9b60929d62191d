"""`runtime.sources`: the tools of all sources, and whether each source is up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mapae.sources.catalog import Catalog
from mapae.sources.mcp.source import McpSource
from mapae.tools import Tool


@dataclass(frozen=True)
class SourceStatus:
    """The state of one entry of `sources:`."""

    name: str
    problem: str
    """Why the source is down. Empty if it is up."""
    held: Sequence[str]
    """The tools whose definitions changed. They are withheld until someone accepts them."""


class Sources:
    """The tool sources of the current config."""

    def __init__(self, catalog: Callable[[], Catalog]) -> None:
        self._catalog = catalog

    @property
    def tools(self) -> Mapping[str, Tool]:
        """Every tool by name, as of the last refresh."""
        return self._catalog().tools

    def agent_tools(self, agent: str) -> Mapping[str, Tool]:
        """Return the agent's tools by name, whoever the user is."""
        return self._catalog().for_agent(agent)

    def status(self) -> list[SourceStatus]:
        """Return the state of each source, as of the last refresh."""
        sources = self._catalog().sources.items()
        return [SourceStatus(name, source.problem, source.held) for name, source in sources]

    async def refresh(self) -> None:
        """Update the tools of the sources that can change. Every run does this when it starts."""
        await self._catalog().refresh()

    def mcp(self, name: str) -> McpSource:
        """Return the MCP source with this name, to read its resources and prompts."""
        return self._catalog().mcp(name)
