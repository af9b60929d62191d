"""Exposes an MCP server's tools, resources and prompts."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from mapae.config.sources import McpContext
from mapae.journal.event_values import Note
from mapae.schemas import field_paths, map_subschemas
from mapae.sources.remote import Definitions, RemoteSource, log
from mapae.sources.schema_repair import InvalidSchema, repair_schema
from mapae.threads import offload
from mapae.tools import Context, Executor, NoReply, RemoteError, Tool, ToolError, Unreachable
from mapae.values import Json, JsonObject

if TYPE_CHECKING:
    from mapae.sources.mcp.connection import ConnectionManager, McpConnection

T = TypeVar("T")
ListKind = Literal["tools", "resources", "resource_templates", "prompts"]

INSTRUCTIONS = "(instructions)"
"""The name under which the server's instructions are pinned. No tool can have it."""
MAX_PAGES = 1000
MAX_NOTE_CHARACTERS = 100_000


class McpSource(RemoteSource):
    @cached_property
    def _result_schemas(self) -> Definitions:
        return {}

    @cached_property
    def _manager(self) -> "ConnectionManager":
        from mapae.sources.mcp.connection import ConnectionManager

        return ConnectionManager(self.name, self.config, self.mark_stale)

    async def fetch_definitions(self) -> Definitions:
        found: Definitions = {}
        entries = await self.listing("tools")
        # Model APIs take neither dots nor long names.
        length = 64 - len(self.settings.prefix)
        names = [re.sub(r"[^\w-]", "_", entry["name"])[:length] for entry in entries]
        counts = Counter(names)
        for name, entry in zip(names, entries, strict=True):
            if counts[name] > 1:
                self._manager.report_left_out(entry["name"], f"two tools have the name {name!r}")
                continue
            kept = ("name", "description", "inputSchema", "annotations")
            found[name] = {key: entry[key] for key in kept if key in entry}
            self._result_schemas[name] = entry.get("outputSchema") or {}
        if self._manager.settings.instructions:
            async with self._manager.connection() as connection:
                found[INSTRUCTIONS] = {"text": connection.client.instructions or ""}
        return found

    def build_tool(self, name: str, definition: JsonObject, execute: Executor) -> Tool | None:
        if name == INSTRUCTIONS:
            if self.settings.mcp and self.settings.mcp.instructions:
                self.instructions = definition["text"]  # the pinned text, not the current one
            return None
        try:
            schema = repair_schema(definition["inputSchema"])
        except (InvalidSchema, AttributeError, TypeError, RecursionError) as error:
            log.warning("%s of %s is left out: in its parameters, %s.", name, self.name, error)
            return None
        short_schema = {
            key: value for key, value in _without_titles(schema).items() if key != "$schema"
        }
        description = definition.get("description", "")
        # It gets no contract: annotations are the server's own claims and never lower a risk.
        tool = Tool(name, description, schema, execute, brief_parameters=short_schema, remote=True)
        return replace(tool, result_fields=partial(self._result_fields, name))

    def _result_fields(self, name: str) -> list[str]:
        """Return the result's fields. They are not pinned: they only rank lookups for steering."""
        schema = self._result_schemas.get(name, {})
        with suppress(AttributeError, TypeError):
            return field_paths(schema, schema)
        return []

    async def call(
        self, name: str, definition: JsonObject, arguments: JsonObject, context: Context
    ) -> Json:
        from mapae.sources.mcp.calls import call_tool
        from mapae.sources.mcp.content import tool_output

        contract = self.configured_contract(name)
        check = partial(self.check_definition, name, definition)
        repeatable = contract.risk == "read" or contract.errors == "definite"
        result = await call_tool(
            self._manager, check, definition["name"], arguments, context, repeatable
        )
        # Free text could repeat a value that the contract's `fields` mask or remove.
        return await offload(
            result,
            tool_output,
            result,
            hide_text=bool(contract.fields) and "text" not in (contract.result or ()),
        )

    async def listing(self, kind: ListKind) -> list[JsonObject]:
        """Return every page of one of the server's lists."""

        async def pages(connection: "McpConnection") -> list[JsonObject]:
            client, cursors, cursor = connection.client, set(), None
            entries: dict[str, Any] = {}
            if getattr(client.server_capabilities, kind.replace("_templates", "s")) is None:
                return []
            for _ in range(MAX_PAGES):
                request = partial(getattr(client, f"list_{kind}"), cursor=cursor)
                try:
                    page: Any = await connection.send(request)
                except RemoteError:
                    if cursor != "":
                        raise
                    break  # an empty cursor is valid, but this server meant "no more" by it
                fresh = {e.model_dump_json(): e for e in getattr(page, kind)}
                repeats = page.next_cursor in cursors and fresh.keys() <= entries.keys()
                entries |= fresh
                if (cursor := page.next_cursor) is None or repeats:
                    break
                cursors.add(cursor)
            else:
                raise RemoteError(f"Its list of {kind} has over {MAX_PAGES} pages.")
            dump: JsonObject = {"mode": "json", "by_alias": True, "exclude_none": True}
            return [entry.model_dump(**dump) for entry in entries.values()]

        return await self._request(pages)

    async def resource(self, uri: str) -> str:
        from mapae.sources.mcp.content import resource_text

        result = await self._request(lambda c: c.send(partial(c.client.read_resource, uri)))
        return "\n\n".join(map(resource_text, result.contents))

    async def prompt(self, name: str, arguments: Mapping[str, str]) -> str:
        from mapae.sources.mcp.content import prompt_text

        given = dict(arguments)
        return prompt_text(
            await self._request(lambda c: c.send(partial(c.client.get_prompt, name, given)))
        )

    async def note(self, item: McpContext) -> Note:
        """Read a resource or prompt for an agent's context. A failure becomes a note saying so."""
        label = f"{item.resource or item.prompt} from {self.name}"
        try:
            if item.resource:
                text = await self.resource(item.resource)
            else:
                text = await self.prompt(item.prompt, item.arguments)
            if len(text) > MAX_NOTE_CHARACTERS:
                raise ToolError(f"It has over {MAX_NOTE_CHARACTERS:,} characters.")
        except (ToolError, NoReply, RemoteError, ValueError) as error:
            log.warning(
                "%s could not be read. %r",
                label,
                self.settings.redact_credentials(str(error))[:300],
            )
            return Note(source=self.name, text=f"[{label} could not be read now]", trusted=True)
        return Note(source=self.name, text=f"[{label}]\n{text}")

    async def aclose(self) -> None:
        await super().aclose()
        if "_manager" in vars(self):
            await self._manager.aclose()

    async def _request(self, read: Callable[["McpConnection"], Awaitable[T]]) -> T:
        """Run a read-only request with the timeout, retrying once if the server restarted."""
        seconds = self._manager.settings.seconds

        async def attempt() -> T:
            async with self._manager.connection() as connection:
                try:
                    async with asyncio.timeout(seconds):
                        return await read(connection)
                except TimeoutError:
                    raise Unreachable(f"It did not answer within {seconds:g} s.") from None

        return await self._manager.retry_after_restart(attempt)


def _without_titles(schema: JsonObject) -> JsonObject:
    return map_subschemas(
        {key: value for key, value in schema.items() if key != "title"}, _without_titles
    )
