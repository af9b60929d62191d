"""A config's agent, kept away from production: each trial has a new journal of its own."""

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
    """A journal with no runs, and with the documents indexed."""
    report: NoticeCallback

    @asynccontextmanager
    async def runtime(
        self, executors: Mapping[str, Executor], extra: Sequence[Tool]
    ) -> AsyncIterator[Runtime]:
        with tempfile.TemporaryDirectory(dir=self.template.parent) as folder:
            shutil.copytree(self.template, folder, dirs_exist_ok=True)
            config = _offering(_stored_in(self.config, Path(folder)), extra)
            models = {name: self.models.alone(name) for name in config.models}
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
        async with Runtime.open(_stored_in(config, template), report=report) as runtime:
            tools = runtime.catalog.tools
            for name, source in runtime.catalog.sources.items():
                if source.problem:
                    raise MapaeError(f"The source {name} is down. {source.problem}")
            await runtime.knowledge.index(progress)
        models = ModelRegistry(config, report=report)
        try:
            yield Sandbox(_pinned(config, tools), tools, models, template, report)
        finally:
            await models.aclose()


def _stored_in(config: Config, folder: Path) -> Config:
    apart = {
        "storage": StorageConfig(url=f"sqlite:///{folder}/mapae.db", key=f"{folder}/master.key"),
        "audit": AuditConfig(),
        "engine": "local",
        "telemetry": TelemetryConfig(),
        "knowledge": {
            n: c.model_copy(update={"qdrant": None}) for n, c in config.knowledge.items()
        },
    }
    return config.model_copy(update=apart)


def _pinned(config: Config, tools: Mapping[str, Tool]) -> Config:
    """A tool that a server adds during the eval would have no stand-in, so it is left out."""
    sources = {}
    for name, source in config.sources.items():
        only = [t.name.removeprefix(source.prefix) for t in tools.values() if t.source == name]
        sources[name] = source.model_copy(update={"only": only})
    return config.model_copy(update={"sources": sources})


def _offering(config: Config, extra: Sequence[Tool]) -> Config:
    """Every agent that has tools gets the extra ones too."""
    names = [tool.name for tool in extra]
    agents = {
        name: agent.model_copy(update={"tools": agent.tools + names})
        for name, agent in config.agents.items()
        if agent.tools or agent.sources
    }
    return config.model_copy(update={"agents": config.agents | agents})
