"""The base class of sources on another server, which may be down or change its tools at any time.

Each tool's definition is pinned when it is first seen. A tool whose definition differs from its pin
is held back until a person accepts the change.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial

from mapae.config import Config
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.sources.base import Source
from mapae.tools import Context, Executor, NoReply, RemoteError, Tool, ToolError, Unreachable
from mapae.values import Json, JsonObject

Definitions = dict[str, JsonObject]
"""Tool definitions by name, in the server's own format."""

CACHE_SECONDS = 60
"""How long the tool list is cached if the server announces no change."""
RETRY_SECONDS = 5

log = logging.getLogger("mapae")


class RemoteSource(Source, ABC):
    depends_on_contracts = False

    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        super().__init__(name, config, journal)
        self.pins: Definitions = {}
        self.live: Definitions | None = None
        """The definitions that the server listed last, or None before the first list."""
        self._tools: dict[str, Tool | None] = {}
        self._stale_at = 0.0
        self._fetch_task: asyncio.Task[None] | None = None

    @abstractmethod
    async def fetch_definitions(self) -> Definitions:
        """Ask the server for its tool definitions."""

    @abstractmethod
    def build_tool(self, name: str, definition: JsonObject, execute: Executor) -> Tool | None:
        """Return the tool for a definition, or None to leave it out."""

    @abstractmethod
    async def call(
        self, name: str, definition: JsonObject, arguments: JsonObject, context: Context
    ) -> Json:
        """Call the tool on the server. An implementation must await `check_definition` first."""

    async def open(self) -> None:
        """Load the stored pins, and contact the server only if there are none."""
        await self._update_pins()
        if not self.pins:
            await self.refresh()

    async def refresh(self) -> None:
        if self.held:
            await self._update_pins()  # another process may have accepted the changes
        if time.monotonic() >= self._stale_at:
            # Runs do not wait long for a server that is known to be down.
            timeout = None if not self.problem else 0 if self._fetch_task else 1
            await asyncio.wait([self._start_fetch()], timeout=timeout)

    async def check_definition(self, name: str, definition: JsonObject) -> None:
        """Raise unless the server is up and still has the definition that was pinned."""
        if self.problem or time.monotonic() >= self._stale_at:
            await asyncio.wait([self._start_fetch()])
        if self.problem or self.live is None:
            raise Unreachable(f"The source {self.name} is down.")
        if name not in self.live:
            raise ToolError(f"The source {self.name} no longer offers {name}.")
        if self.live[name] != definition:
            raise ToolError(f"{name} has changed, and is held back until a person accepts that.")

    async def accept(self, definitions: Mapping[str, JsonObject]) -> None:
        """Replace the pins of these tools."""
        await self._update_pins(accepted=definitions)

    def mark_stale(self) -> None:
        """Make the next refresh or call fetch the definitions again."""
        self._stale_at = 0

    async def aclose(self) -> None:
        if task := self._fetch_task:
            task.cancel()
            await asyncio.wait([task])

    def _start_fetch(self) -> asyncio.Task[None]:
        """Return the fetch in progress, starting one if there is none."""
        self._fetch_task = self._fetch_task or asyncio.create_task(self._fetch())
        return self._fetch_task

    async def _fetch(self) -> None:
        held_before = self.held
        self._stale_at = started = time.monotonic()  # to detect a `mark_stale` during the fetch
        try:
            live = await self.fetch_definitions()
            await self._update_pins(live)
        except Exception as error:
            known = isinstance(error, ToolError | NoReply | RemoteError)
            problem = str(error) if known else f"Its tool list is invalid ({type(error).__name__})."
            problem = self.settings.redact_credentials(problem)
            if problem != self.problem:
                log.warning("The source %s is down. %s", self.name, problem)
            self.problem, self._stale_at = problem, time.monotonic() + RETRY_SECONDS
        else:
            self.problem = ""
            self._stale_at = time.monotonic() + CACHE_SECONDS if self._stale_at == started else 0
            if self.held and self.held != held_before:
                text = "The source %s changed %s. Held back until `mapae accept %s`."
                log.warning(text, self.name, ascii(self.held)[1:-1], self.name)
        finally:
            self._fetch_task = None

    async def _update_pins(
        self, live: Definitions | None = None, accepted: Mapping[str, JsonObject] = {}
    ) -> None:
        """Load the pins, add new tools from `live`, apply `accepted`, and update `offered`."""
        new = {
            name: definition for name, definition in (live or {}).items() if name not in self.pins
        }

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
                self._tools[name] = self.build_tool(name, pin, partial(self._execute, name, pin))
        self.pins, self.live = pins, self.live if live is None else live
        # While the server is down its pinned tools stay on offer, and fail when called.
        current = pins if self.live is None else self.live
        tools = {name: tool for name in pins if (tool := self._tools[name])}
        self.held = sorted(name for name in current if current[name] != pins.get(name))
        self.withheld = [tool for name, tool in tools.items() if current.get(name) != pins[name]]
        if pins or self.live is not None:
            self.offered = [tool for name, tool in tools.items() if current.get(name) == pins[name]]

    async def _execute(
        self, name: str, definition: JsonObject, arguments: JsonObject, context: Context
    ) -> Json:
        try:
            return await self.call(name, definition, arguments, context)
        except (RemoteError, NoReply) as error:  # these quote the server, which may echo a token
            raise type(error)(self.settings.redact_credentials(str(error))) from None
