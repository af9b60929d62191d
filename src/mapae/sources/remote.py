"""A source on another server, which may be down and may rewrite its tools at any time.

A definition is pinned when it is first seen. One that differs from its pin is held back.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial

from mapae.config import Config
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.sources.base import Source
from mapae.tools import Context, Executor, NoReply, RemoteError, Tool, ToolError, Unreachable
from mapae.values import Json, JsonObject

Definitions = dict[str, JsonObject]

FRESH_SECONDS = 60
"""How long a list is believed when the server has announced no change."""
RETRY_SECONDS = 5

log = logging.getLogger("mapae")


class RemoteSource(Source, ABC):
    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        super().__init__(name, config, journal)
        self.pins: Definitions = {}
        self.live: Definitions | None = None
        """What the server last listed."""
        self._tools: dict[str, Tool | None] = {}
        self._due = 0.0
        self._listing: asyncio.Task[None] | None = None

    @abstractmethod
    async def fetch(self) -> Definitions:
        """Ask the server what it offers."""

    @abstractmethod
    def tool(self, name: str, definition: JsonObject, execute: Executor) -> Tool | None: ...

    @abstractmethod
    async def call(
        self, name: str, definition: JsonObject, arguments: JsonObject, context: Context
    ) -> Json:
        """It has to `confirm` first."""

    async def open(self) -> None:
        await self._pin()
        if not self.pins:
            await self.tools()

    async def tools(self) -> Sequence[Tool]:
        if self.held:
            await self._pin()  # another process may have accepted
        if time.monotonic() >= self._due:
            # A server that is known to be down is not waited for again by every run.
            patience = None if not self.problem else 0 if self._listing else 1
            await asyncio.wait([self._list()], timeout=patience)
        return self.offered or ()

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
        await self._pin(accepted=definitions)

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
            await self._pin(live)
        except Exception as error:
            known = isinstance(error, ToolError | NoReply | RemoteError)
            problem = str(error) if known else f"Its list is unusable ({type(error).__name__})."
            problem = self.settings.blanked(problem)
            if problem != self.problem:
                log.warning("The source %s is down. %s", self.name, problem)
            self.problem, self._due = problem, time.monotonic() + RETRY_SECONDS
        else:
            self.problem = ""
            self._due = time.monotonic() + FRESH_SECONDS if self._due == due else 0
            if self.held and self.held != announced:
                text = "The source %s changed %s. Held back until `mapae accept %s`."
                log.warning(text, self.name, ascii(self.held)[1:-1], self.name)
        finally:
            self._listing = None

    async def _pin(
        self, live: Definitions | None = None, accepted: Mapping[str, JsonObject] = {}
    ) -> None:
        """Take up the stored pins, and add what is new in `live` and what was `accepted`."""
        new = {name: one for name, one in (live or {}).items() if name not in self.pins}

        def merged(pins: Definitions | None) -> Definitions:
            return dict(sorted({**new, **(pins or {}), **accepted}.items()))

        if not self.journal:
            pins = merged(self.pins)
        elif new or accepted:
            pins = await EncryptedKV(self.journal, "pins").update(self.name, merged)
        else:
            pins = await EncryptedKV(self.journal, "pins").get(self.name) or {}
        for name, pin in pins.items():
            if pin != self.pins.get(name):
                self._tools[name] = self.tool(name, pin, partial(self._execute, name, pin))
        self.pins, self.live = pins, self.live if live is None else live
        # While the server is down its pinned tools stay, and say so when they are called.
        now = pins if self.live is None else self.live
        tools = {name: tool for name in pins if (tool := self._tools[name])}
        self.held = sorted(name for name in now if now[name] != pins.get(name))
        self.withheld = [tool for name, tool in tools.items() if now.get(name) != pins[name]]
        if pins or self.live is not None:
            self.offered = [tool for name, tool in tools.items() if now.get(name) == pins[name]]

    async def _execute(
        self, name: str, definition: JsonObject, arguments: JsonObject, context: Context
    ) -> Json:
        try:
            return await self.call(name, definition, arguments, context)
        except (RemoteError, NoReply) as error:  # these quote the server
            raise type(error)(self.settings.blanked(str(error))) from None
