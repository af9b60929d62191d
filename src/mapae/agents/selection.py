"""With more tools than a model handles, find those that fit a request."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache

from mapae.agents.own import one_text, own_tool
from mapae.knowledge.search.bm25 import BM25Index
from mapae.tools import Context, Tool
from mapae.values import JsonObject, leaves

FIND_TOOLS = "find_tools"
ALL_UP_TO = 20
"""An agent with no more tools than this is offered them all."""
MOST_OFFERED = 12
MOST_FOUND = 5


def fitting(tools: Sequence[Tool], request: str, most: int) -> list[Tool]:
    return [tools[n] for n, _ in _index(tuple(tools)).search(request[-4000:], most)]


def find_tools(tools: Sequence[Tool]) -> Tool:
    async def execute(arguments: JsonObject, context: Context) -> dict[str, str]:
        found = await asyncio.to_thread(fitting, tools, arguments["query"], MOST_FOUND)
        return {tool.name: tool.description[:200] for tool in found}

    about = "Search for more tools when none of these fits. Try keywords in English and in Korean."
    return own_tool(FIND_TOOLS, about, one_text("query"), execute)


@lru_cache(maxsize=32)
def _index(tools: tuple[Tool, ...]) -> BM25Index:
    return BM25Index(map(_text, tools))


def _text(tool: Tool) -> str:
    """What a tool is called and says of itself counts for more than its parameters."""
    fields = tool.spec.parameters["properties"]
    details = [
        str(v) for path, v in leaves(fields) if path.endswith(".description") or ".enum." in path
    ]
    return " ".join([*[tool.name, tool.description] * 2, *fields, *details])
