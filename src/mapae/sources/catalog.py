"""The catalog of all tools from all sources, with the config's contracts applied."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.config.sources import SOURCE_KINDS
from mapae.errors import ConfigError, UsageError, did_you_mean
from mapae.journal.event_values import Note
from mapae.journal.journal import Journal
from mapae.sources import config_checks
from mapae.sources.base import Source
from mapae.sources.builtins import standard_tools
from mapae.sources.mcp.source import McpSource
from mapae.sources.remote import log
from mapae.sources.reshaping import reshape
from mapae.tools import Executor, Tool

BUILTIN = "builtin"
DEFAULT_BUILTINS = ("get_current_time", "calculate", "search_knowledge")
RESHAPABLE_BUILTINS = ("get_current_time", "file_read", "web_search")

ToolsBySource = dict[str, list[Tool] | None]
"""Each source's tools, or None for a server that has never been reached."""


class Catalog:
    """Opens the sources and keeps `tools` up to date.

    `extra` are tools passed in code, `builtins` are added to the standard built-in tools, and
    `executors` replace the implementations of the tools that they name.
    """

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
        self._accepted: ToolsBySource = {}
        self._rejected: ToolsBySource = {}
        self.sources: dict[str, Source] = {}
        self.tools: Mapping[str, Tool] = {}

    async def open(self, old: "Catalog | None" = None) -> None:
        """Open the sources and build `tools`.

        A server is not contacted yet if its pinned tools satisfy the config. On a reload, the
        unchanged sources of `old` are reused, with their connections.
        """
        config = self._config
        shared = {n: s for n, s in old.sources.items() if s.is_reusable_with(config)} if old else {}
        self._builtins = [*standard_tools(config), *self._builtins]
        try:
            for name, settings in config.sources.items():
                if name == BUILTIN:
                    raise config.error(
                        ("sources", name), "this name is reserved for built-in tools."
                    )
                source_class = resolve_name(SOURCE_KINDS[settings.kind].implementation)
                self.sources[name] = shared.get(name) or source_class(name, config, self._journal)
            await asyncio.gather(*(s.open() for n, s in self.sources.items() if n not in shared))
            try:
                self._build({name: source.offered for name, source in self.sources.items()})
            except ConfigError:
                self._build(await self._refresh_sources())
        except BaseException:
            await self.aclose(old)
            raise

    def adopt_sources(self) -> None:
        """Point the reused sources at this catalog's config, once it has replaced the old one."""
        for source in self.sources.values():
            source.config = self._config

    async def refresh(self) -> None:
        """Load changes to the sources' tools, unless they would make the config invalid."""
        for name, source_tools in (await self._refresh_sources()).items():
            if source_tools not in (self._accepted[name], self._rejected.get(name)):
                try:
                    self._build(self._accepted | {name: source_tools})
                except ConfigError as error:
                    self._rejected[name] = source_tools
                    log.warning("The new tools of %s were not loaded. %s", name, error)

    async def run_ended(self, run: str) -> None:
        for source in self.sources.values():
            await source.release(run)

    async def aclose(self, keep: "Catalog | None" = None) -> None:
        """Close all sources except those that `keep` also uses."""
        sources, self.sources = self.sources, {}
        kept = keep.sources if keep else {}
        await asyncio.gather(*(s.aclose() for n, s in sources.items() if kept.get(n) is not s))

    def for_agent(self, name: str) -> dict[str, Tool]:
        """Return the tools that an agent may use."""
        agents = self._config.agents
        if not agents and name == "default":
            return {
                tool.name: tool
                for tool in self.tools.values()
                if tool.source != BUILTIN or tool.source_name in DEFAULT_BUILTINS
            }
        if name not in agents:
            raise UsageError(
                f"There is no agent {name!r}.{did_you_mean(name, agents or ['default'])}"
            )
        listed = {tool: self.tools[tool] for tool in agents[name].tools if tool in self.tools}
        return listed | {t.name: t for t in self.tools.values() if t.source in agents[name].sources}

    def instructions(self, tools: Mapping[str, Tool]) -> list[str]:
        """Return the instructions that the sources of these tools add to a system prompt."""
        used = {tool.source for tool in tools.values()}
        return [s.instructions for n, s in self.sources.items() if n in used and s.instructions]

    async def context(self, agent: str) -> list[Note]:
        """Read the MCP resources and prompts that the agent's `context` names."""
        wanted = self._config.agent_configs()[agent].context
        return list(await asyncio.gather(*(self.mcp(item.source).note(item) for item in wanted)))

    def mcp(self, name: str) -> McpSource:
        servers = {n: source for n, source in self.sources.items() if isinstance(source, McpSource)}
        if name not in servers:
            raise UsageError(f"There is no MCP source {name!r}.{did_you_mean(name, servers)}")
        return servers[name]

    async def _refresh_sources(self) -> ToolsBySource:
        await asyncio.gather(*(source.refresh() for source in self.sources.values()))
        return {name: source.offered for name, source in self.sources.items()}

    def _build(self, by_source: ToolsBySource) -> None:
        """Set `tools`, or raise `ConfigError` and leave it as it was."""
        config = self._config
        tools = {tool.name: replace(tool, source=BUILTIN) for tool in self._builtins}
        selected = [
            self._select_tools(source, source_tools) for source, source_tools in by_source.items()
        ]
        for tool in [*self._extra, *(tool for offered, _ in selected for tool in offered)]:
            if (first := tools.pop(tool.name, None)) and first.source != BUILTIN:
                raise self._name_clash(first, tool)
            tools[tool.name] = tool
        tools = dict(sorted(tools.items(), key=lambda item: item[1].source == BUILTIN))
        known = {tool.name: tool for _, withheld in selected for tool in withheld} | tools
        names = {name: config.tools.get(name, Contract()).name or name for name in known}
        known = self._apply_contracts(known, names)
        source_names = [*config.sources, *(["python"] if self._extra else [])]
        for error in config_checks.find_errors(config, known, self.sources, source_names):
            if not (
                isinstance(error, config_checks.UnknownToolError) and None in by_source.values()
            ):
                raise error
        for name, executor in self._executors.items():
            if name not in known:
                raise ConfigError(
                    f"There is no tool {name!r} to replace.{did_you_mean(name, known)}"
                )
            known[name] = replace(known[name], execute=executor)
        self._accepted, self.tools = by_source, {names[n]: known[names[n]] for n in tools}

    def _apply_contracts(
        self, tools: Mapping[str, Tool], names: Mapping[str, str]
    ) -> dict[str, Tool]:
        """Give each tool its contract from the config and reshape it. `names` has the new names."""
        config, finished = self._config, dict[str, Tool]()
        for name, tool in tools.items():
            contract = _with_tool_names(tool.contract, names)
            contract = contract.overridden_by(config.tools.get(name, Contract()))
            if tool.source == BUILTIN and name not in RESHAPABLE_BUILTINS:
                for key in ("name", "parameters", "result"):
                    if getattr(contract, key):
                        problem = f"Mapae itself calls {name}, so it takes only a `description`."
                        raise config.error(("tools", name, key), problem)
            if names[name] != name and [*names.values()].count(names[name]) > 1:
                raise config.error(("tools", name, "name"), f"another tool is named {names[name]}.")
            finished[names[name]] = reshape(config, replace(tool, contract=contract))
        return finished

    def _select_tools(
        self, name: str, source_tools: list[Tool] | None
    ) -> tuple[list[Tool], list[Tool]]:
        """Return a source's offered and withheld tools, with `only` and `prefix` applied."""
        if source_tools is None:
            return [], []
        settings, withheld = self._config.sources[name], self.sources[name].withheld
        names = {tool.name: settings.prefix + tool.name for tool in [*source_tools, *withheld]}
        for index, wanted in enumerate(settings.only or ()):
            if wanted not in names:
                raise self._config.missing(("sources", name, "only", index), "tool", wanted, names)

        def contract(tool: Tool) -> Contract:
            renamed = _with_tool_names(tool.contract, names)
            if renamed.outcome or not settings.outcome:
                return renamed
            return renamed.model_copy(update={"outcome": settings.outcome})

        def select(tools: Sequence[Tool]) -> list[Tool]:
            return [
                replace(t, name=names[t.name], source=name, contract=contract(t))
                for t in tools
                if settings.only is None or t.name in settings.only
            ]

        return select(source_tools), select(withheld)

    def _name_clash(self, first: Tool, second: Tool) -> ConfigError:
        problem = (
            f"it has two tools named {first.name!r}."
            if first.source == second.source
            else f"the source {first.source!r} also has a tool {first.name!r}; set a `prefix`."
        )
        return self._config.error(("sources", second.source), problem)


def _with_tool_names(contract: Contract, names: Mapping[str, str]) -> Contract:
    """Apply prefixes or new names to the other tools that a contract written in code names."""
    update: dict[str, object] = {"fallback": [names.get(name, name) for name in contract.fallback]}
    for key in ("precheck", "reconcile"):
        if lookup := getattr(contract, key):
            update[key] = lookup.model_copy(update={"tool": names.get(lookup.tool, lookup.tool)})
    return contract.model_copy(update=update)
