"""The `sql:` source, which offers a database's `queries` and `tables` as tools."""

import asyncio
import logging
import time

from mapae.config import Config
from mapae.errors import ConfigError
from mapae.sources.base import Source
from mapae.sources.sql.client import SqlClient
from mapae.sources.sql.listed_tables import ListedTables, tool_name
from mapae.sources.sql.named_queries import NamedQuery
from mapae.sources.sql.origins import OriginMarker
from mapae.tools import ToolError

RETRY_SECONDS = 10
WAIT_SECONDS = 1
"""How long a run waits for a database that was down."""


class SqlSource(Source):
    _client: SqlClient | None = None
    _retry: asyncio.Task[None] | None = None
    _retry_at = 0.0

    async def open(self) -> None:
        config, contract = self.config, self.configured_contract
        self._client = client = SqlClient(config, self.name)
        marker = OriginMarker(config, client)
        self._queries = [
            NamedQuery(config, self.name, name, contract(name), client, marker).tool()
            for name in self.settings.queries
        ]
        self._tables = ListedTables(
            config, self.name, contract(tool_name(self.name)), client, marker
        )
        await self._connect()

    async def refresh(self) -> None:
        """Try again to reach a database that was down."""
        if self.problem and time.monotonic() >= self._retry_at:
            self._retry_at = float("inf")
            self._retry = asyncio.create_task(self._reconnect())
            await asyncio.wait([self._retry], timeout=WAIT_SECONDS)

    async def aclose(self) -> None:
        if self._retry and self._retry.cancel():
            await asyncio.wait([self._retry])
        if self._client:
            await self._client.aclose()

    def is_reusable_with(self, config: Config) -> bool:
        """Rebuild on every reload, which also reads the tables' columns again."""
        return False

    async def _connect(self) -> None:
        """Read the listed tables' columns. A database that is down does not stop start-up."""
        assert self._client
        try:
            await self._client.in_thread(self._client.check_connection)
            await self._client.in_thread(self._tables.load)
            self.problem = ""
        except ToolError as error:
            self._set_problem(str(getattr(error.__cause__, "orig", error)).partition("\n")[0])
        self.offered = [*self._queries, *([self._tables.tool()] if self.settings.tables else [])]

    async def _reconnect(self) -> None:
        try:
            await self._connect()
        except ConfigError as error:
            self._set_problem(str(error))

    def _set_problem(self, problem: str) -> None:
        if problem != self.problem:
            logging.getLogger("mapae").warning("The source %s is down. %s", self.name, problem)
        self.problem, self._retry_at = problem, time.monotonic() + RETRY_SECONDS
