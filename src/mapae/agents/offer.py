"""The system prompt and the tools that one tool loop offers its model.

Both are fixed and stored at the start. The tools grow in two rare cases, a cut result and a search
for more tools, because llama-server and Anthropic let a model call only what the request offers.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from mapae.agents.delegation import delegation_tools
from mapae.agents.pages import READ_MORE, read_more
from mapae.agents.prompts import prompt
from mapae.agents.run import Result, Run
from mapae.agents.selection import ALL_UP_TO, FIND_TOOLS, MOST_OFFERED, find_tools, fitting
from mapae.gate.listed import may_call
from mapae.messages import Message, ToolSpec
from mapae.privacy.vault import admit_placeholders
from mapae.tools import Tool

EARLIER_REQUESTS = 3


class Offer:
    system: Message
    specs: list[ToolSpec]

    def __init__(self, run: Run) -> None:
        self._mine = [tool for tool in run.tools.values() if may_call(run.user, tool)]
        self._always = delegation_tools(run)
        if len(self._mine) > ALL_UP_TO:
            self._always.append(find_tools(self._mine))
        own = [read_more(run.tree.scope.state), *self._always]
        self.run = replace(run, tools={tool.name: tool for tool in own} | dict(run.tools))
        """The run, with its own tools listed too."""

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self.specs]

    async def open(self) -> None:
        self.system, self.specs = await self.run.brief("briefing", self._briefing)

    def note(self, results: Sequence[Result], is_cut: bool) -> bool:
        """Whether the offer grew."""
        wanted = [READ_MORE] if is_cut or any(result.is_cut for result in results) else []
        for result in results:
            if result.tool == FIND_TOOLS and result.status == "ok":
                wanted += result.value
        new = [
            name
            for name in dict.fromkeys(wanted)
            if name in self.run.tools and name not in self.names
        ]
        if new:
            self.specs = [*self.specs, *(self._spec(self.run.tools[n]) for n in new)]
        return bool(new)

    async def _briefing(self) -> tuple[str, list[ToolSpec]]:
        tools = self._mine
        if len(tools) > ALL_UP_TO:
            tools = await asyncio.to_thread(self._selected)
        tools = [*tools, *self._always]
        names = [tool.name for tool in tools]
        added = self.run.tree.catalog.instructions(self.run.tools)
        instructions = "\n\n".join(filter(None, [self.run.config.instructions, *added]))
        text = prompt("system", tools=names, instructions=instructions)
        return text, [self._spec(tool) for tool in tools]

    def _spec(self, tool: Tool) -> ToolSpec:
        return admit_placeholders(tool.spec, self.run.tree.scope.vault.policy.glossary)

    def _selected(self) -> list[Tool]:
        """By the request first. A follow-up such as "and for Busan?" draws on those before it."""
        room = max(MOST_OFFERED - len(self._always), 1)
        before = [] if self.run.path and len(self.run.messages) == 1 else self.run.tree.earlier
        recent = before[-EARLIER_REQUESTS:]
        used = {call.proposed.tool for state in recent for call in state.calls.values()}
        kept = [tool for tool in self._mine if tool.name in used][: room // 3]
        context = " ".join(state.started.message for state in recent)
        found = [
            *kept,
            *fitting(self._mine, self.run.request, room),
            *fitting(self._mine, context, room),
        ]
        return list(dict.fromkeys(found))[:room]
