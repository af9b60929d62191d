"""The built-in tools `search_knowledge`, `remember`, `recall` and `forget`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import get_args

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.errors import UsageError
from mapae.knowledge.citations import SEARCH_TOOL
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import MAX_DAYS, Memory
from mapae.knowledge.memory.store import Kind, redact_values
from mapae.tools import Context, Tool, ToolError
from mapae.values import Json, JsonObject

MEMORY_TOOLS = frozenset({"remember", "recall", "forget"})

_TEXT = {"type": "string"}
_TOPIC = {"type": "string", "description": "What it is about, in a few words."}


def builtin_tools(config: Config, knowledge: Knowledge, memory: Memory) -> list[Tool]:
    return [
        *([_search_tool(config, knowledge)] if config.knowledge else []),
        *_memory_tools(memory),
    ]


def _search_tool(config: Config, knowledge: Knowledge) -> Tool:
    restricted = {name for name, collection in config.knowledge.items() if collection.roles}

    async def search(arguments: JsonObject, context: Context) -> Json:
        if not knowledge.open_to(context.user):
            raise ToolError("No documents are open to this user.")
        query = redact_values(arguments["query"], context.found(arguments["query"]))
        with _as_tool_error():
            results = await knowledge.search(query, context.user)
        return results.for_model(partial(placeholder_for, context), restricted)

    async def prepare(context: Context) -> None:
        with suppress(Exception):  # the search will hit the same error and report it
            await knowledge.refresh(context.user)

    description = "Search the company's rules and documents."
    return Tool(
        SEARCH_TOOL,
        description,
        _parameters(query=_TEXT),
        search,
        contract=Contract(risk="read"),
        prepare=prepare,
    )


def placeholder_for(context: Context, kind: str, value: str) -> str:
    """Return the conversation's placeholder for a value, so that tools and people can use it."""
    context.learn({value: kind})
    masked = str(context.mask(value))
    return masked if re.fullmatch(r"\[\w+\]", masked) else f"[{kind}]"


def _memory_tools(memory: Memory) -> list[Tool]:
    async def remember(arguments: JsonObject, context: Context) -> str:
        personal = context.found(f"{arguments['topic']}: {arguments['value']}")
        with _as_tool_error():
            entry = await memory.remember(
                context.user,
                **arguments,
                source=context.run,
                conversation=context.conversation,
                personal=personal,
            )
        return f"Remembered until {entry.expires.astimezone(memory.zone):%Y-%m-%d}."

    async def recall(arguments: JsonObject, context: Context) -> str:
        notes = await memory.notes(context.user, arguments["query"], context)
        return notes[0].text if notes else "Nothing is remembered about that."

    async def forget(arguments: JsonObject, context: Context) -> str:
        with _as_tool_error():
            await memory.forget(context.user, arguments["topic"])
        return "Forgotten."

    entry = _parameters(
        topic=_TOPIC, value=_TEXT, kind={"type": "string", "enum": [*get_args(Kind)]}
    )
    days = {"type": "integer", "minimum": 1, "maximum": MAX_DAYS}
    entry["properties"]["days"] = days | {"description": "Only if it holds for a limited time."}
    # Restoring an earlier value is not a duplicate, and both tools are idempotent.
    write = Contract(risk="write", trusted=True, same_if=False, idempotency=True)
    return [
        Tool(
            "remember",
            "Keep something about the user for later conversations. It replaces the topic's old "
            "value. A fact is what the user confirmed; what you only infer is a guess.",
            entry,
            remember,
            contract=write,
        ),
        Tool(
            "recall",
            "Look up what was remembered about the user.",
            _parameters(query=_TEXT),
            recall,
            contract=Contract(risk="read", trusted=True),
        ),
        Tool(
            "forget",
            "Delete a remembered topic.",
            _parameters(topic=_TOPIC),
            forget,
            contract=write,
        ),
    ]


def _parameters(**fields: JsonObject) -> JsonObject:
    return {"type": "object", "properties": fields, "required": list(fields)}


@contextmanager
def _as_tool_error() -> Iterator[None]:
    """Report a usage error as a `ToolError`, which tells the gate that nothing was changed."""
    try:
        yield
    except UsageError as error:
        raise ToolError(str(error)) from None
