"""All tools of all sources, each under the contract that the config gives it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.errors import ConfigError, UsageError, nearest
from mapae.sources import references
from mapae.sources.base import Source
from mapae.sources.builtins import standard_tools
from mapae.tools import Executor, Tool

SOURCES = {"python": "mapae.sources.python:PythonSource"}
"""By config key. A class is imported only when a config uses it."""

BUILTIN = "builtin"
DEFAULT_BUILTINS = ("get_current_time", "calculate", "search_knowledge")


class Catalog:
    def __init__(
        self,
        config: Config,
        *,
        extra: Sequence[Tool] = (),
        builtins: Sequence[Tool] = (),
        executors: Mapping[str, Executor] = {},
        journal: Any = None,
    ) -> None:
        self._config = config
        self._extra = [replace(tool, source="python") for tool in extra]
        self._builtins = list(builtins)
        self._executors = executors
        self._journal = journal
        self._sources: dict[str, Source] = {}
        self._offered: dict[str, list[Tool]] = {}
        self.tools: Mapping[str, Tool] = {}

    async def open(self) -> None:
        self._builtins = [*standard_tools(self._config), *self._builtins]
        try:
            for name, settings in self._config.sources.items():
                if name == BUILTIN:
                    raise self._config.error(("sources", name), "this name is the built-ins' own.")
                self._sources[name] = resolve_name(SOURCES[settings.kind])(name, self._config)
            self._assemble(await self._ask_sources())
        except BaseException:
            await self.aclose()
            raise

    async def refresh(self) -> None:
        offered = await self._ask_sources()
        if offered != self._offered:
            self._assemble(offered)

    async def aclose(self) -> None:
        sources, self._sources = self._sources, {}
        await asyncio.gather(*(source.aclose() for source in sources.values()))

    def for_agent(self, name: str) -> dict[str, Tool]:
        agents = self._config.agents
        if not agents and name == "default":
            return {
                tool.name: tool
                for tool in self.tools.values()
                if tool.source != BUILTIN or tool.name in DEFAULT_BUILTINS
            }
        if name not in agents:
            raise UsageError(f"There is no agent {name!r}.{nearest(name, agents or ['default'])}")
        listed = {tool: self.tools[tool] for tool in agents[name].tools if tool in self.tools}
        return listed | {t.name: t for t in self.tools.values() if t.source in agents[name].sources}

    async def _ask_sources(self) -> dict[str, list[Tool]]:
        lists = await asyncio.gather(*(source.tools() for source in self._sources.values()))
        return dict(zip(self._sources, map(list, lists), strict=True))

    def _assemble(self, offered: dict[str, list[Tool]]) -> None:
        config = self._config
        tools: dict[str, Tool] = {}
        picked = [tool for source in offered for tool in self._picked(source, offered[source])]
        for tool in [*self._extra, *picked]:
            if first := tools.get(tool.name):
                raise self._clash(first, tool)
            tools[tool.name] = tool
        for tool in self._builtins:
            tools.setdefault(tool.name, replace(tool, source=BUILTIN))
        for name in config.tools.keys() & tools.keys():
            contract = tools[name].contract.overridden_by(config.tools[name])
            tools[name] = replace(tools[name], contract=contract)
        sources = [*config.sources, *(["python"] if self._extra else [])]
        for fault in references.faults(config, tools, sources):
            raise fault
        for name, executor in self._executors.items():
            if name not in tools:
                raise ConfigError(f"There is no tool {name!r} to replace.{nearest(name, tools)}")
            tools[name] = replace(tools[name], execute=executor)
        self._offered, self.tools = offered, tools

    def _picked(self, source: str, tools: list[Tool]) -> list[Tool]:
        settings = self._config.sources[source]
        renamed = {tool.name: settings.prefix + tool.name for tool in tools}
        for index, name in enumerate(settings.only or ()):
            if name not in renamed:
                raise self._config.missing(
                    ("sources", source, "only", index), "tool", name, renamed
                )
        return [
            replace(t, name=renamed[t.name], source=source, contract=_renamed(t.contract, renamed))
            for t in tools
            if settings.only is None or t.name in settings.only
        ]

    def _clash(self, first: Tool, second: Tool) -> ConfigError:
        problem = (
            f"it has two tools named {first.name!r}."
            if first.source == second.source
            else f"the source {first.source!r} also has a tool {first.name!r}; set a `prefix`."
        )
        return self._config.error(("sources", second.source), problem)


def _renamed(contract: Contract, names: Mapping[str, str]) -> Contract:
    """A contract written in a source names its sibling tools without the prefix."""
    update: dict[str, object] = {"fallback": [names.get(name, name) for name in contract.fallback]}
    for key in ("precheck", "reconcile"):
        if lookup := getattr(contract, key):
            update[key] = lookup.model_copy(update={"tool": names.get(lookup.tool, lookup.tool)})
    return contract.model_copy(update=update)
