"""An MCP server's tools, resources and prompts."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from mapae.config.sources import McpContext
from mapae.journal.event_values import Note
from mapae.schemas import DEFINITIONS, MAPS, field_paths, map_subschemas
from mapae.sources.remote import Definitions, RemoteSource, log
from mapae.tools import Context, Executor, NoReply, RemoteError, Tool, ToolError, Unreachable
from mapae.values import Json, JsonObject

if TYPE_CHECKING:
    from mapae.sources.mcp.connection import ConnectionManager, McpConnection

T = TypeVar("T")
Kind = Literal["tools", "resources", "resource_templates", "prompts"]

INSTRUCTIONS = "(instructions)"
"""Pinned beside the tools, under a name that none of them can have."""
MAX_PAGES = 1000
MAX_NOTE = 100_000


class McpSource(RemoteSource):
    @cached_property
    def _result_schemas(self) -> Definitions:
        return {}

    @cached_property
    def _link(self) -> "ConnectionManager":
        from mapae.sources.mcp.connection import ConnectionManager

        return ConnectionManager(self.name, self.config, self.outdated)

    async def fetch(self) -> Definitions:
        found: Definitions = {}
        for entry in await self.listing("tools"):
            # Model APIs take neither dots nor long names.
            name = re.sub(r"[^\w-]", "_", entry["name"])[: 64 - len(self.settings.prefix)]
            if name in found:
                raise RemoteError(f"Two of its tools come to the name {name!r}.")
            kept = ("name", "description", "inputSchema", "annotations")
            found[name] = {key: entry[key] for key in kept if key in entry}
            self._result_schemas[name] = entry.get("outputSchema") or {}
        if self._link.settings.instructions:
            async with self._link.connection() as connection:
                found[INSTRUCTIONS] = {"text": connection.client.instructions or ""}
        return found

    def tool(self, name: str, definition: JsonObject, execute: Executor) -> Tool | None:
        if name == INSTRUCTIONS:
            if self.settings.mcp and self.settings.mcp.instructions:
                self.instructions = definition["text"]  # as accepted, whatever it says now
            return None
        try:
            schema = _mended(definition["inputSchema"])
        except (AttributeError, TypeError, RecursionError):
            log.warning("%s of %s is left out: its parameters are no JSON Schema.", name, self.name)
            return None
        brief = {key: value for key, value in _untitled(schema).items() if key != "$schema"}
        description = definition.get("description", "")
        # No contract: annotations are the server's own claims, and never lower a risk.
        tool = Tool(name, description, schema, execute, brief_parameters=brief, remote=True)
        return replace(tool, result_fields=partial(self._result_fields, name))

    def _result_fields(self, name: str) -> list[str]:
        """They are not pinned: no model reads them, and they only rank lookups."""
        schema = self._result_schemas.get(name, {})
        with suppress(AttributeError, TypeError):
            return field_paths(schema, schema)
        return []

    async def call(
        self, name: str, definition: JsonObject, arguments: JsonObject, context: Context
    ) -> Json:
        from mapae.sources.mcp.calls import call

        contract, confirm = self.stated(name), partial(self.confirm, name, definition)
        repeatable = contract.risk == "read" or contract.errors == "definite"
        return await call(self._link, confirm, definition["name"], arguments, context, repeatable)

    async def listing(self, kind: Kind) -> list[JsonObject]:
        async def pages(connection: "McpConnection") -> list[JsonObject]:
            client, cursors, cursor = connection.client, set(), None
            entries: dict[str, Any] = {}
            if getattr(client.server_capabilities, kind.replace("_templates", "s")) is None:
                return []
            for _ in range(MAX_PAGES):
                request = partial(getattr(client, f"list_{kind}"), cursor=cursor)
                page: Any = await connection.send(request)
                fresh = {e.model_dump_json(): e for e in getattr(page, kind)}
                repeats = page.next_cursor in cursors and fresh.keys() <= entries.keys()
                entries |= fresh
                if not (cursor := page.next_cursor) or repeats:
                    dump: JsonObject = {"mode": "json", "by_alias": True, "exclude_none": True}
                    return [entry.model_dump(**dump) for entry in entries.values()]
                cursors.add(cursor)
            raise RemoteError(f"Its list of {kind} has over {MAX_PAGES} pages.")

        return await self._ask(pages)

    async def resource(self, uri: str) -> str:
        from mapae.sources.mcp.content import resource_text

        result = await self._ask(lambda c: c.send(partial(c.client.read_resource, uri)))
        return "\n\n".join(map(resource_text, result.contents))

    async def prompt(self, name: str, arguments: Mapping[str, str]) -> str:
        from mapae.sources.mcp.content import prompt_text

        given = dict(arguments)
        return prompt_text(
            await self._ask(lambda c: c.send(partial(c.client.get_prompt, name, given)))
        )

    async def note(self, item: McpContext) -> Note:
        what = f"{item.resource or item.prompt} from {self.name}"
        try:
            if item.resource:
                text = await self.resource(item.resource)
            else:
                text = await self.prompt(item.prompt, item.arguments)
            if len(text) > MAX_NOTE:
                raise ToolError(f"It has over {MAX_NOTE:,} characters.")
        except (ToolError, NoReply, RemoteError, ValueError) as error:
            log.warning("%s could not be read. %r", what, self.settings.blanked(str(error))[:300])
            return Note(source=self.name, text=f"[{what} could not be read now]", trusted=True)
        return Note(source=self.name, text=f"[{what}]\n{text}")

    async def aclose(self) -> None:
        await super().aclose()
        if "_link" in vars(self):
            await self._link.aclose()

    async def _ask(self, read: Callable[["McpConnection"], Awaitable[T]]) -> T:
        seconds = self._link.settings.seconds

        async def once() -> T:
            async with self._link.connection() as connection:
                try:
                    async with asyncio.timeout(seconds):
                        return await read(connection)
                except TimeoutError:
                    raise Unreachable(f"It did not answer within {seconds:g} s.") from None

        return await self._link.renewing(once)


def _mended(schema: JsonObject) -> JsonObject:
    """For "none", servers in PHP write `"properties": []`, and those in Go `"required": null`."""
    mended = {k: v for k, v in schema.items() if v is not None or k in ("default", "const")}
    mended |= {key: {} for key in MAPS | DEFINITIONS if schema.get(key) == []}
    return map_subschemas(mended, _mended)


def _untitled(schema: JsonObject) -> JsonObject:
    return map_subschemas(
        {key: value for key, value in schema.items() if key != "title"}, _untitled
    )
