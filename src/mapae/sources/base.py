"""The base class of every tool source."""

from collections.abc import Sequence
from importlib.util import find_spec

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.journal.journal import Journal
from mapae.tools import Tool


class Source:
    """One entry under `sources:`. A subclass sets `offered`, in `__init__` or in `open`."""

    idempotency_places: tuple[str, ...] = ("argument",)
    """Where its tools can carry an idempotency key: `argument`, `header` or `context`."""
    depends_on_contracts = True
    """Whether it builds its tools from `tools:` or `models:`, so that editing them rebuilds it."""

    offered: list[Tool] | None = None
    """Its tools, without the prefix, or None if they are not known yet.

    They must remain the same objects until they change, because the catalog compares them.
    """
    withheld: Sequence[Tool] = ()
    """Tools that the server has changed or removed. The config may still name them."""
    held: Sequence[str] = ()
    """The names of the changed definitions that wait for a person to accept them."""
    problem = ""
    """Why the source is down, for the operator. Empty while it is up."""
    instructions = ""
    """Text to add to the system prompt of agents that use its tools."""

    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        self.name, self.config, self.journal = name, config, journal
        self.settings = config.sources[name]
        self._file_version = self._read_file_version()

    @property
    def file(self) -> str:
        """The file that defines the tools, if any. A reload rebuilds the source if it changed."""
        return ""

    async def open(self) -> None:
        """Do any start-up work that must be awaited."""

    async def refresh(self) -> None:
        """Update `offered`. This is called before each run, so it must be cheap."""

    async def release(self, run: str) -> None:
        """Free what the source holds for a run that has ended."""

    async def aclose(self) -> None:
        """Close the source's connections and processes."""

    def is_reusable_with(self, config: Config) -> bool:
        """Return whether this source can be kept when the config is reloaded."""
        is_file_changed = self._read_file_version() != self._file_version
        if is_file_changed or config.sources.get(self.name) != self.settings:
            return False
        if not self.depends_on_contracts:
            return True
        names = [self.settings.prefix + tool.name for tool in self.offered or ()]
        same_contracts = all(config.tools.get(n) == self.config.tools.get(n) for n in names)
        return same_contracts and config.models == self.config.models

    def _read_file_version(self) -> tuple[int, int] | None:
        try:
            stat = self.config.path(self.file).stat() if self.file else None
        except (OSError, ValueError):
            return None
        return (stat.st_mtime_ns, stat.st_size) if stat else None

    def configured_contract(self, tool: str) -> Contract:
        """Return the contract that `tools:` gives a tool, named without the prefix."""
        return self.config.tools.get(self.settings.prefix + tool, Contract())

    def require_extra(self, extra: str, *modules: str) -> None:
        """Raise a config error naming the `extra` to install if any of `modules` is missing."""
        if not all(map(find_spec, modules)):
            place = ("sources", self.name, self.settings.kind)
            raise self.config.error(place, f"this needs `pip install 'mapae[{extra}]'`.")
