"""Combines the agents, models and tools given to `Runtime.open` with the config."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mapae.config import Config
from mapae.config.agents import Agent
from mapae.config.loader import ConfigWatcher
from mapae.config.models import ModelConfig
from mapae.errors import ConfigError
from mapae.models.base import Model
from mapae.sources.python.functions import as_tool
from mapae.tools import Tool

DEFAULT_FILE = "mapae.yaml"

ConfigSource = str | Path | Config | Mapping[str, Any]
ModelSource = Model | ModelConfig | Mapping[str, Any]
ToolSource = Tool | Callable[..., Any]


class Overrides:
    """What a program defines in Python. It is applied again after every reload of the file."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        models: Mapping[str, ModelSource],
        tools: Sequence[ToolSource],
    ) -> None:
        # A function that several agents share is one tool.
        given = [*tools, *(tool for agent in agents.values() for tool in agent.tools)]
        converted = {tool: as_tool(tool) for tool in given if not isinstance(tool, str)}
        self.tools = list(converted.values())
        self.models: dict[str, Model] = {}
        """Model objects, which replace the config's models of the same name."""
        self._model_settings: dict[str, Any] = {}
        for name, model in models.items():
            if isinstance(model, ModelConfig | Mapping):
                self._model_settings[name] = model
            else:
                self.models[name] = model
        self._agents = dict(agents)
        for name, agent in agents.items():
            if names := [
                converted[tool].name if tool in converted else tool for tool in agent.tools
            ]:
                self._agents[name] = agent.model_copy(update={"tools": names})

    def load(self, source: ConfigSource | None) -> tuple[Config, ConfigWatcher | None]:
        """Return the config with the overrides applied, and its file if it has one."""
        if source is None:
            has_models = bool(self.models or self._model_settings)
            needs_no_file = has_models and (self._agents or not Path(DEFAULT_FILE).exists())
            source = {} if needs_no_file else DEFAULT_FILE
        if isinstance(source, Config):
            return self.apply(source), None
        if isinstance(source, Mapping):
            return self._validate(source, Config.model_validate), None
        file = ConfigWatcher(source)
        return self.apply(file.first_load()), file

    def apply(self, config: Config) -> Config:
        if not (self._agents or self._model_settings):
            return config
        sections = {name: getattr(config, name) for name in config.model_fields_set}
        return self._validate(sections, config.with_same_origin)

    def _validate(
        self, sections: Mapping[str, Any], validate: Callable[[dict[str, Any]], Config]
    ) -> Config:
        # A model object needs an entry so that agents can name it. The address is never used.
        entries = {name: {"url": "http://unused.invalid", "name": name} for name in self.models}
        models = {**entries, **sections.get("models", {}), **self._model_settings}
        agents = {**sections.get("agents", {}), **self._agents}
        try:
            return validate({**sections, "models": models, "agents": agents})
        except ValidationError as error:
            # A misspelt key causes other errors too, so it comes first.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            is_unknown = first["type"] == "extra_forbidden"
            problem = "unknown key" if is_unknown else first["msg"].removeprefix("Value error, ")
            # Pydantic's own message quotes the values, which may include an API key.
            place = ".".join(map(str, first["loc"]))
            raise ConfigError(f"{place}: {problem.rstrip('.')}.") from None
