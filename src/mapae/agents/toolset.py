"""Chooses the system prompt and the tools that a tool loop shows its model.

Both are recorded at the start. Tools are added later only after a truncated result, a
`find_tools` search or the first table, because llama-server and Anthropic let a model call only
the tools in the request.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from mapae.agents.attachments import attachment_tools
from mapae.agents.internal_tools import delegation_tools, read_more, text_parameter
from mapae.agents.prompts import prompt
from mapae.agents.run import Result, Run
from mapae.agents.table_tools import TABLE_TOOLS, table_tools
from mapae.gate.checks.rules import may_call
from mapae.gate.execution.truncation import READ_MORE
from mapae.gate.internal_tool import internal_tool
from mapae.knowledge.search.bm25 import BM25Index
from mapae.messages import Message, ToolSpec
from mapae.privacy.vault import admit_placeholders
from mapae.tools import Context, Tool
from mapae.values import JsonObject, leaves

FIND_TOOLS = "find_tools"
SELECTION_THRESHOLD = 20
"""An agent with more tools than this is shown only those that match the request."""
MAX_OFFERED = 12
MAX_FOUND = 5


def search_tools(tools: Sequence[Tool], request: str, limit: int) -> list[Tool]:
    return [tools[n] for n, _ in _index(tuple(tools)).search(request[-4000:], limit)]


def find_tools(tools: Sequence[Tool]) -> Tool:
    async def execute(arguments: JsonObject, context: Context) -> dict[str, str]:
        found = await asyncio.to_thread(search_tools, tools, arguments["query"], MAX_FOUND)
        return {tool.name: tool.description[:200] for tool in found}

    description = (
        "Search for more tools when none of these fits. Try keywords in English and in Korean."
    )
    return internal_tool(FIND_TOOLS, description, text_parameter("query"), execute)


@lru_cache(maxsize=32)
def _index(tools: tuple[Tool, ...]) -> BM25Index:
    return BM25Index.of(map(_search_text, tools))


def _search_text(tool: Tool) -> str:
    """Weight a tool's name and description above its parameters."""
    fields = tool.spec.parameters["properties"]
    details = [
        str(v) for path, v in leaves(fields) if path.endswith(".description") or ".enum." in path
    ]
    return " ".join([*[tool.name, tool.description] * 2, *fields, *details])


EARLIER_REQUESTS = 3


class Toolset:
    system: Message
    specs: list[ToolSpec]

    def __init__(self, run: Run) -> None:
        self._allowed = [tool for tool in run.tools.values() if may_call(run.user, tool)]
        self._always = [*delegation_tools(run), *attachment_tools(run)]
        if len(self._allowed) > SELECTION_THRESHOLD:
            self._always.append(find_tools(self._allowed))
        internal = [read_more(run.context.state), *self._always]
        self._listed = {tool.name: tool for tool in internal} | dict(run.tools)
        self._table_tools: list[Tool] | None = None
        self.run = replace(run, tools=self._listed)
        """The run, with the internal tools added to its list."""

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self.specs]

    async def open(self) -> None:
        self.system, self.specs = await self.run.record_system_prompt(
            "briefing", self._build_prompt
        )
        if not TABLE_TOOLS.isdisjoint(name for name in self.names if name not in self._listed):
            self._list_table_tools()  # the run has resumed

    def extend(self, results: Sequence[Result], is_cut: bool) -> bool:
        """Add `read_more`, the table tools and those that a search found. True if any was new."""
        wanted = [READ_MORE] if is_cut or any(result.is_cut for result in results) else []
        for result in results:
            if result.tool == FIND_TOOLS and result.status == "ok":
                wanted += result.value
        # Compare positions in the journal, so that a resumed run adds them at the same step.
        if first_table := (state := self.run.context.state).first_table:
            recorded = (state.calls[result.call].result for result in results)
            if any(result and result.seq >= first_table for result in recorded):
                wanted += [tool.name for tool in self._list_table_tools()]
        new = [
            name
            for name in dict.fromkeys(wanted)
            if name in self.run.tools and name not in self.names
        ]
        if new:
            self.specs = [*self.specs, *(self._spec(self.run.tools[n]) for n in new)]
        return bool(new)

    async def _build_prompt(self) -> tuple[str, list[ToolSpec]]:
        tools = self._allowed
        if len(tools) > SELECTION_THRESHOLD:
            tools = await asyncio.to_thread(self._select_tools)
        tools = [*tools, *self._always]
        if any(
            state.first_table for state in (self.run.context.state, *self.run.transcript.earlier)
        ):
            tools += self._list_table_tools()
        names = [tool.name for tool in tools]
        added = self.run.context.services.catalog.instructions(self.run.tools)
        instructions = "\n\n".join(filter(None, [self.run.config.instructions, *added]))
        text = prompt("system", tools=names, instructions=instructions)
        return text, [self._spec(tool) for tool in tools]

    def _list_table_tools(self) -> list[Tool]:
        """Let the gate accept the table tools. One of the agent's own keeps its name."""
        if self._table_tools is None:
            self._table_tools = [t for t in table_tools(self.run) if t.name not in self._listed]
            self._listed.update((tool.name, tool) for tool in self._table_tools)
        return self._table_tools

    def _spec(self, tool: Tool) -> ToolSpec:
        return admit_placeholders(tool.spec, self.run.context.vault.policy.glossary)

    def _select_tools(self) -> list[Tool]:
        """Match the request, then earlier requests, for follow-ups such as "and for Busan?"."""
        limit = max(MAX_OFFERED - len(self._always), 1)
        before = (
            [] if self.run.path and len(self.run.messages) == 1 else self.run.transcript.earlier
        )
        recent = before[-EARLIER_REQUESTS:]
        used = {call.proposed.tool for state in recent for call in state.calls.values()}
        kept = [tool for tool in self._allowed if tool.name in used][: limit // 3]
        context = " ".join(state.started.message for state in recent)
        found = [
            *kept,
            *search_tools(self._allowed, self.run.request, limit),
            *search_tools(self._allowed, context, limit),
        ]
        return list(dict.fromkeys(found))[:limit]
