"""All tools of all sources, each under the contract that the config gives it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.errors import ConfigError, UsageError, did_you_mean
from mapae.journal.event_values import Note
from mapae.journal.journal import Journal
from mapae.sources import config_checks
from mapae.sources.base import Source
from mapae.sources.builtins import standard_tools
from mapae.sources.mcp.source import McpSource
from mapae.sources.remote import log
from mapae.tools import Executor, Tool

SOURCES = {
    "python": "mapae.sources.python.source:PythonSource",
    "openapi": "mapae.sources.openapi.source:OpenApiSource",
    "mcp": "mapae.sources.mcp.source:McpSource",
    "screen": "mapae.sources.screen.source:ScreenSource",
    "a2a": "mapae.sources.a2a:A2aSource",
}
"""By config key. A class is imported only when a config uses it."""

BUILTIN = "builtin"
DEFAULT_BUILTINS = ("get_current_time", "calculate", "search_knowledge")

Offers = dict[str, list[Tool] | None]
"""By source. None for a server that has never been reached."""


class Catalog:
    def __init__(
        self,
        config: Config,
        *,
        extra: Sequence[Tool] = (),
        builtins: Sequence[Tool] = (),
        executors: Mapping[str, Executor] = {},
        journal: Journal | None = None,
    ) -> None:
        self._config = config
        self._extra = [replace(tool, source="python") for tool in extra]
        self._builtins = list(builtins)
        self._executors = executors
        self._journal = journal
        self._offers: Offers = {}
        self._refused: Offers = {}
        self.sources: dict[str, Source] = {}
        self.tools: Mapping[str, Tool] = {}

    async def open(self, old: "Catalog | None" = None) -> None:
        """A server whose pinned tools fit the config is not contacted until it is needed.

        The sources of `old` that fit this config are shared, with their connections.
        """
        config = self._config
        shared = {n: s for n, s in old.sources.items() if s.fits(config)} if old else {}
        self._builtins = [*standard_tools(config), *self._builtins]
        try:
            for name, settings in config.sources.items():
                if name == BUILTIN:
                    raise config.error(("sources", name), "this name is the built-ins' own.")
                source = resolve_name(SOURCES[settings.kind])
                self.sources[name] = shared.get(name) or source(name, config, self._journal)
            await asyncio.gather(*(s.open() for n, s in self.sources.items() if n not in shared))
            try:
                self._assemble({name: source.offered for name, source in self.sources.items()})
            except ConfigError:
                self._assemble(await self._ask())
        except BaseException:
            await self.aclose(old)
            raise

    def adopt_sources(self) -> None:
        """Once this catalog replaces the one that it shares them with."""
        for source in self.sources.values():
            source.config = self._config

    async def refresh(self) -> None:
        for name, offer in (await self._ask()).items():
            if offer not in (self._offers[name], self._refused.get(name)):
                try:
                    self._assemble(self._offers | {name: offer})
                except ConfigError as error:
                    self._refused[name] = offer
                    log.warning("The new tools of %s are not taken up. %s", name, error)

    async def run_ended(self, run: str) -> None:
        for source in self.sources.values():
            await source.release(run)

    async def aclose(self, keep: "Catalog | None" = None) -> None:
        """All sources but those that `keep` shares."""
        sources, self.sources = self.sources, {}
        kept = keep.sources if keep else {}
        await asyncio.gather(*(s.aclose() for n, s in sources.items() if kept.get(n) is not s))

    def for_agent(self, name: str) -> dict[str, Tool]:
        agents = self._config.agents
        if not agents and name == "default":
            return {
                tool.name: tool
                for tool in self.tools.values()
                if tool.source != BUILTIN or tool.name in DEFAULT_BUILTINS
            }
        if name not in agents:
            raise UsageError(
                f"There is no agent {name!r}.{did_you_mean(name, agents or ['default'])}"
            )
        listed = {tool: self.tools[tool] for tool in agents[name].tools if tool in self.tools}
        return listed | {t.name: t for t in self.tools.values() if t.source in agents[name].sources}

    def instructions(self, tools: Mapping[str, Tool]) -> list[str]:
        """What the sources of these tools add to an agent's instructions."""
        used = {tool.source for tool in tools.values()}
        return [s.instructions for n, s in self.sources.items() if n in used and s.instructions]

    async def context(self, agent: str) -> list[Note]:
        """The resources and prompts that the agent's `context` names, as they are now."""
        wanted = self._config.agent_configs()[agent].context
        return list(await asyncio.gather(*(self.mcp(item.source).note(item) for item in wanted)))

    def mcp(self, name: str) -> McpSource:
        servers = {n: source for n, source in self.sources.items() if isinstance(source, McpSource)}
        if name not in servers:
            raise UsageError(f"There is no MCP source {name!r}.{did_you_mean(name, servers)}")
        return servers[name]

    async def _ask(self) -> Offers:
        await asyncio.gather(*(source.tools() for source in self.sources.values()))
        return {name: source.offered for name, source in self.sources.items()}

    def _assemble(self, offers: Offers) -> None:
        config = self._config
        tools = {tool.name: replace(tool, source=BUILTIN) for tool in self._builtins}
        picked = [self._picked(source, offer) for source, offer in offers.items()]
        for tool in [*self._extra, *(tool for offered, _ in picked for tool in offered)]:
            if (first := tools.pop(tool.name, None)) and first.source != BUILTIN:
                raise self._clash(first, tool)
            tools[tool.name] = tool
        tools = dict(sorted(tools.items(), key=lambda item: item[1].source == BUILTIN))
        known = {tool.name: tool for _, withheld in picked for tool in withheld} | tools
        for name in config.tools.keys() & known.keys():
            contract = known[name].contract.overridden_by(config.tools[name])
            known[name] = replace(known[name], contract=contract)
        sources = [*config.sources, *(["python"] if self._extra else [])]
        for fault in config_checks.faults(config, known, sources):
            if not (isinstance(fault, config_checks.NoSuchTool) and None in offers.values()):
                raise fault
        for name, executor in self._executors.items():
            if name not in known:
                raise ConfigError(
                    f"There is no tool {name!r} to replace.{did_you_mean(name, known)}"
                )
            known[name] = replace(known[name], execute=executor)
        self._offers, self.tools = offers, {name: known[name] for name in tools}

    def _picked(self, name: str, offer: list[Tool] | None) -> tuple[list[Tool], list[Tool]]:
        """The source's offered and withheld tools, after `only` and `prefix`."""
        if offer is None:
            return [], []
        settings, withheld = self._config.sources[name], self.sources[name].withheld
        names = {tool.name: settings.prefix + tool.name for tool in [*offer, *withheld]}
        for index, wanted in enumerate(settings.only or ()):
            if wanted not in names:
                raise self._config.missing(("sources", name, "only", index), "tool", wanted, names)

        def contract(tool: Tool) -> Contract:
            renamed = _renamed(tool.contract, names)
            if renamed.outcome or not settings.outcome:
                return renamed
            return renamed.model_copy(update={"outcome": settings.outcome})

        def pick(tools: Sequence[Tool]) -> list[Tool]:
            return [
                replace(t, name=names[t.name], source=name, contract=contract(t))
                for t in tools
                if settings.only is None or t.name in settings.only
            ]

        return pick(offer), pick(withheld)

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
