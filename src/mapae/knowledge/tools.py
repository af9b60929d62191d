"""The built-in tools `search_knowledge`, `remember`, `recall` and `forget`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import get_args

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.errors import UsageError
from mapae.knowledge.citations import SEARCH
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import MAX_DAYS, Memory
from mapae.knowledge.memory.store import Kind, without_values
from mapae.tools import Context, Tool, ToolError
from mapae.values import Json, JsonObject

MEMORY_TOOLS = frozenset({"remember", "recall", "forget"})

_TEXT = {"type": "string"}
_TOPIC = {"type": "string", "description": "What it is about, in a few words."}


def builtin_tools(config: Config, knowledge: Knowledge, memory: Memory) -> list[Tool]:
    return [*([_search(config, knowledge)] if config.knowledge else []), *_memory_tools(memory)]


def _search(config: Config, knowledge: Knowledge) -> Tool:
    restricted = {name for name, collection in config.knowledge.items() if collection.roles}

    async def search(arguments: JsonObject, context: Context) -> Json:
        if not knowledge.open_to(context.user):
            raise ToolError("No documents are open to this user.")
        query = without_values(arguments["query"], context.found(arguments["query"]))
        with _definite():
            results = await knowledge.search(query, context.user)
        return results.for_model(partial(_placeholder, context), restricted)

    async def prepare(context: Context) -> None:
        with suppress(Exception):  # the search will meet it again, and say so
            await knowledge.refresh(context.user)

    about = "Search the company's rules and documents."
    return Tool(
        SEARCH, about, _takes(query=_TEXT), search, contract=Contract(risk="read"), prepare=prepare
    )


def _placeholder(context: Context, kind: str, value: str) -> str:
    """The conversation's own, so that tools can use the value and people can recognise it."""
    context.learn({value: kind})
    masked = str(context.mask(value))
    return masked if re.fullmatch(r"\[\w+\]", masked) else f"[{kind}]"


def _memory_tools(memory: Memory) -> list[Tool]:
    async def remember(arguments: JsonObject, context: Context) -> str:
        personal = context.found(f"{arguments['topic']}: {arguments['value']}")
        with _definite():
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
        with _definite():
            await memory.forget(context.user, arguments["topic"])
        return "Forgotten."

    entry = _takes(topic=_TOPIC, value=_TEXT, kind={"type": "string", "enum": [*get_args(Kind)]})
    days = {"type": "integer", "minimum": 1, "maximum": MAX_DAYS}
    entry["properties"]["days"] = days | {"description": "Only if it holds for a limited time."}
    # Going back to an earlier value is no repeat, and doing either twice does no harm.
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
            _takes(query=_TEXT),
            recall,
            contract=Contract(risk="read", trusted=True),
        ),
        Tool("forget", "Delete a remembered topic.", _takes(topic=_TOPIC), forget, contract=write),
    ]


def _takes(**fields: JsonObject) -> JsonObject:
    return {"type": "object", "properties": fields, "required": list(fields)}


@contextmanager
def _definite() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise ToolError(str(error)) from None
