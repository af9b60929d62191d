"""Isolates an eval from production: each trial runs on its own temporary journal."""

import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from mapae.config import Config
from mapae.config.deployment import AuditConfig, StorageConfig
from mapae.config.server import TelemetryConfig
from mapae.errors import MapaeError
from mapae.models.registry import ModelRegistry
from mapae.runtime import Runtime
from mapae.tools import Executor, Tool

NoticeCallback = Callable[[str], None]
ProgressCallback = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Sandbox:
    config: Config
    tools: Mapping[str, Tool]
    models: ModelRegistry
    """Shared by the trials, so that a local model is loaded once."""
    template: Path
    """The folder copied for each trial: a journal with no runs and the documents indexed."""
    report: NoticeCallback

    @asynccontextmanager
    async def runtime(
        self, executors: Mapping[str, Executor], extra: Sequence[Tool]
    ) -> AsyncIterator[Runtime]:
        with tempfile.TemporaryDirectory(dir=self.template.parent) as folder:
            shutil.copytree(self.template, folder, dirs_exist_ok=True)
            config = _with_extra_tools(_isolated_in(self.config, Path(folder)), extra)
            models = {name: self.models.without_fallback(name) for name in config.models}
            async with Runtime.open(
                config, tools=extra, models=models, executors=executors, report=self.report
            ) as runtime:
                yield runtime


@asynccontextmanager
async def open_sandbox(
    config: Config, report: NoticeCallback, progress: ProgressCallback
) -> AsyncIterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="mapae-eval-") as folder:
        template = Path(folder, "template")
        async with Runtime.open(_isolated_in(config, template), report=report) as runtime:
            tools = runtime.sources.tools
            for source in runtime.sources.status():
                if source.problem:
                    raise MapaeError(f"The source {source.name} is down. {source.problem}")
            await runtime.knowledge.index(progress)
        models = ModelRegistry(config, report=report)
        try:
            yield Sandbox(_with_fixed_tools(config, tools), tools, models, template, report)
        finally:
            await models.aclose()


def _isolated_in(config: Config, folder: Path) -> Config:
    overrides = {
        "storage": StorageConfig(url=f"sqlite:///{folder}/mapae.db", key=f"{folder}/master.key"),
        "audit": AuditConfig(),
        "engine": "local",
        "telemetry": TelemetryConfig(),
        "knowledge": {
            n: c.model_copy(update={"qdrant": None}) for n, c in config.knowledge.items()
        },
    }
    return config.model_copy(update=overrides)


def _with_fixed_tools(config: Config, tools: Mapping[str, Tool]) -> Config:
    """Limit each source to its current tools. A tool added during the eval would have no stub."""
    sources = {}
    for name, source in config.sources.items():
        only = [
            t.source_name.removeprefix(source.prefix) for t in tools.values() if t.source == name
        ]
        sources[name] = source.model_copy(update={"only": only})
    return config.model_copy(update={"sources": sources})


def _with_extra_tools(config: Config, extra: Sequence[Tool]) -> Config:
    """Add the extra tools to every agent that has tools."""
    names = [tool.name for tool in extra]
    agents = {
        name: agent.model_copy(update={"tools": agent.tools + names})
        for name, agent in config.agents.items()
        if agent.tools or agent.sources
    }
    return config.model_copy(update={"agents": config.agents | agents})
