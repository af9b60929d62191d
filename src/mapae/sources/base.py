"""What the catalog asks of a source."""

from collections.abc import Sequence
from importlib.util import find_spec

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.journal.journal import Journal
from mapae.tools import Tool


class Source:
    offered: list[Tool] | None = None
    """Its tools under its own names, the same objects until they change. None if not yet known."""
    withheld: Sequence[Tool] = ()
    """Changed or gone. The config may still name them."""
    held: Sequence[str] = ()
    """The names of the changed definitions, which wait for a person to accept them."""
    problem = ""
    """For the operator: why it is down."""
    instructions = ""
    """For the agents that use its tools."""

    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        self.name, self.config, self.journal = name, config, journal
        self.settings = config.sources[name]
        self._stamp = self._file_stamp()

    async def open(self) -> None:
        """A server learns `offered` here, from its pins if it has any."""

    async def tools(self) -> Sequence[Tool]:
        """Bring `offered` up to date. Asked before each run, so it must be cheap."""
        return self.offered or ()

    async def release(self, run: str) -> None:
        """That run has ended."""

    async def aclose(self) -> None:
        pass

    def fits(self, config: Config) -> bool:
        """Whether it can go on as it is under an edited config."""
        if config.sources.get(self.name) != self.settings or self._file_stamp() != self._stamp:
            return False
        if self.settings.kind in ("python", "mcp", "a2a"):  # they build no tool from a contract
            return True
        names = [self.settings.prefix + tool.name for tool in self.offered or ()]
        same_contracts = all(config.tools.get(n) == self.config.tools.get(n) for n in names)
        return same_contracts and config.models == self.config.models

    def _file_stamp(self) -> tuple[int, int] | None:
        file = self.settings.python or self.settings.openapi
        try:
            found = self.config.path(file).stat() if file else None
        except (OSError, ValueError):
            return None
        return (found.st_mtime_ns, found.st_size) if found else None

    def stated(self, tool: str) -> Contract:
        """What the config's `tools:` says of one of its tools."""
        return self.config.tools.get(self.settings.prefix + tool, Contract())

    def require(self, extra: str, *modules: str) -> None:
        if not all(map(find_spec, modules)):
            place = ("sources", self.name, self.settings.kind)
            raise self.config.error(place, f"this needs `pip install 'mapae[{extra}]'`.")
