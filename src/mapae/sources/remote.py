"""A source on another server, which may be down and may rewrite its tools at any time.

A definition is pinned when it is first seen. One that differs from its pin is held back.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from mapae.config import Config
from mapae.journal.journal import Journal
from mapae.journal.records import Records
from mapae.messages import JsonObject
from mapae.tools import NoReply, RemoteError, Tool, ToolError, Unreachable

Definitions = dict[str, JsonObject]

FRESH_SECONDS = 60
"""How long a list is believed when the server has announced no change."""
RETRY_SECONDS = 5

log = logging.getLogger("mapae")


class RemoteSource(ABC):
    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        self.name, self.config, self.settings = name, config, config.sources[name]
        self.pins: Definitions = {}
        self.live: Definitions | None = None
        """What the server last listed."""
        self.problem = ""
        """For the operator: why the server is down."""
        self._records = Records(journal, "pins") if journal else None
        self._tools: dict[str, Tool] = {}
        self._due = 0.0
        self._listing: asyncio.Task[None] | None = None

    @abstractmethod
    async def fetch(self) -> Definitions:
        """Ask the server what it offers."""

    @abstractmethod
    def tool(self, name: str, definition: JsonObject) -> Tool | None:
        """Its executor calls `confirm` first."""

    @property
    def held(self) -> list[str]:
        return [
            name for name, new in sorted((self.live or {}).items()) if new != self.pins.get(name)
        ]

    @property
    def unknown(self) -> bool:
        return self.live is None and not self.pins

    @property
    def offered(self) -> list[Tool]:
        """While the server is down its pinned tools stay, and say so when they are called."""
        current = self.pins if self.live is None else self.live
        return [t for name, t in self._tools.items() if current.get(name) == self.pins[name]]

    @property
    def withheld(self) -> list[Tool]:
        """Changed or gone. The config may still name them."""
        offered = set(self.offered)
        return [tool for tool in self._tools.values() if tool not in offered]

    async def recall(self) -> None:
        """Take up the pins. Nothing is contacted."""
        await self._pin({})

    async def tools(self) -> Sequence[Tool]:
        if self.held:
            await self.recall()  # another process may have accepted
        if time.monotonic() >= self._due:
            # A server that is known to be down is not waited for again by every run.
            patience = None if not self.problem else 0 if self._listing else 1
            await asyncio.wait([self._list()], timeout=patience)
        return self.offered

    async def confirm(self, name: str, definition: JsonObject) -> None:
        """That the server is up and still offers what was pinned, and perhaps approved."""
        if self.problem or time.monotonic() >= self._due:
            await asyncio.wait([self._list()])
        if self.problem or self.live is None:
            raise Unreachable(f"The source {self.name} is down.")
        if name not in self.live:
            raise ToolError(f"The source {self.name} no longer offers {name}.")
        if self.live[name] != definition:
            raise ToolError(f"{name} has changed, and is held back until a person accepts that.")

    async def accept(self, definitions: Mapping[str, JsonObject]) -> None:
        await self._pin({}, definitions)

    def outdated(self) -> None:
        self._due = 0

    async def aclose(self) -> None:
        if listing := self._listing:
            listing.cancel()
            await asyncio.wait([listing])

    def _list(self) -> asyncio.Task[None]:
        self._listing = self._listing or asyncio.create_task(self._relist())
        return self._listing

    async def _relist(self) -> None:
        announced = self.held
        self._due = due = time.monotonic()  # so that `outdated` meanwhile is noticed
        try:
            live = await self.fetch()
            await self._pin({name: live[name] for name in live.keys() - self.pins.keys()})
        except Exception as error:
            known = isinstance(error, ToolError | NoReply | RemoteError)
            problem = str(error) if known else f"Its list is unusable ({type(error).__name__})."
            problem = self.settings.blanked(problem)
            if problem != self.problem:
                log.warning("The source %s is down. %s", self.name, problem)
            self.problem, self._due = problem, time.monotonic() + RETRY_SECONDS
        else:
            self.live, self.problem = live, ""
            self._due = time.monotonic() + FRESH_SECONDS if self._due == due else 0
            if self.held and self.held != announced:
                text = "The source %s changed %s. Held back until `mapae accept %s`."
                log.warning(text, self.name, ascii(self.held)[1:-1], self.name)
        finally:
            self._listing = None

    async def _pin(self, new: Definitions, accepted: Mapping[str, JsonObject] = {}) -> None:
        def merged(pins: Definitions | None) -> Definitions:
            return dict(sorted({**new, **(pins or {}), **accepted}.items()))

        if not self._records:
            pins = merged(self.pins)
        elif new or accepted:
            pins = await self._records.update(self.name, merged)
        else:
            pins = await self._records.get(self.name) or {}
        tools = {
            name: self._tools.get(name) if pin == self.pins.get(name) else self.tool(name, pin)
            for name, pin in pins.items()
        }
        self.pins, self._tools = pins, {name: tool for name, tool in tools.items() if tool}
