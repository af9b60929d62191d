"""Runs all of the doctor's checks in order. A failed check does not stop the others."""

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
    for diagnostic in list_hosts(config):  # list them before contacting any
        yield diagnostic

    agent_tools: dict[str, list[Tool]] = {}
    try:
        async with Runtime.open(config, report=report) as runtime:
            sources = runtime.sources
            await sources.refresh()
            source_problems = list(_check_sources(sources.status()))
            agent_tools = {a: list(sources.agent_tools(a).values()) for a in config.agent_configs()}
            tools = list(sources.tools.values())
    except MapaeError as error:
        yield Diagnostic("config", "start-up", "failed", str(error))
    else:
        text = f"The config loads and the journal opens. Tools: {len(tools)}."
        yield Diagnostic("config", "start-up", "ok", text)
        for diagnostic in [*source_problems, *check_tools(tools, agent_tools)]:
            yield diagnostic

    context_sizes: dict[str, int] = {}
    models = ModelRegistry(config, report=report)
    try:
        for name in config.models:
            async for diagnostic in check_model(config, models, name, context_sizes):
                yield diagnostic
    finally:
        await models.aclose()

    for agent, listed in agent_tools.items():
        yield check_prompt_size(config, agent, listed, context_sizes)


def _check_sources(sources: list[SourceStatus]) -> Iterator[Diagnostic]:
    for source in sources:
        name = source.name
        if source.problem:
            yield Diagnostic("config", f"sources.{name}", "failed", f"It is down. {source.problem}")
        elif source.held:
            text = f"It has changed {', '.join(source.held)}. Changed tools are off until accepted."
            yield Diagnostic("config", f"sources.{name}", "warning", text, f"mapae accept {name}")
