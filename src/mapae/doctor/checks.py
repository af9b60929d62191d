"""The checks, in order. One that fails does not hide those that can still be made."""

from collections.abc import AsyncIterator, Callable, Iterator

from mapae.config import Config
from mapae.doctor import Diagnostic
from mapae.doctor.agents import check_prompt_size, check_tools
from mapae.doctor.hosts import list_hosts
from mapae.doctor.models import check_model
from mapae.errors import MapaeError
from mapae.models.registry import ModelRegistry
from mapae.runtime import Runtime, SourceStatus
from mapae.tools import Tool


async def run_checks(config: Config, report: Callable[[str], None]) -> AsyncIterator[Diagnostic]:
    for finding in list_hosts(config):  # before any of them is contacted
        yield finding

    offered: dict[str, list[Tool]] = {}
    try:
        async with Runtime.open(config, report=report) as runtime:
            sources = runtime.sources
            await sources.refresh()
            faults = list(_source_faults(sources.status()))
            offered = {a: list(sources.agent_tools(a).values()) for a in config.agent_configs()}
            tools = list(sources.tools.values())
    except MapaeError as error:
        yield Diagnostic("config", "start-up", "failed", str(error))
    else:
        text = f"The config loads and the journal opens. Tools: {len(tools)}."
        yield Diagnostic("config", "start-up", "ok", text)
        for finding in [*faults, *check_tools(tools, offered)]:
            yield finding

    contexts: dict[str, int] = {}
    models = ModelRegistry(config, report=report)
    try:
        for name in config.models:
            async for finding in check_model(config, models, name, contexts):
                yield finding
    finally:
        await models.aclose()

    for agent, listed in offered.items():
        yield check_prompt_size(config, agent, listed, contexts)


def _source_faults(sources: list[SourceStatus]) -> Iterator[Diagnostic]:
    for source in sources:
        name = source.name
        if source.problem:
            yield Diagnostic("config", f"sources.{name}", "failed", f"It is down. {source.problem}")
        elif source.held:
            text = f"It has changed {', '.join(source.held)}, which no agent gets meanwhile."
            yield Diagnostic("config", f"sources.{name}", "warning", text, f"mapae accept {name}")
