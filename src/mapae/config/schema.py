"""The whole of `mapae.yaml`."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import PrivateAttr

from mapae.config.agents import Agent, Limits
from mapae.config.base import Section, TimeZone
from mapae.config.contract import Contract
from mapae.config.deployment import AuditConfig, NetworkConfig, StorageConfig, TemporalConfig
from mapae.config.knowledge import Collections
from mapae.config.models import ModelConfig
from mapae.config.privacy import PrivacyConfig
from mapae.config.server import AuthConfig, ChatConfig, PromptConfig, ServerConfig, TelemetryConfig
from mapae.config.sources import BuiltinsConfig, SourceConfig
from mapae.config.yaml_reader import KeyPath, Locations
from mapae.errors import ConfigError


class UserConfig(Section):
    roles: list[str] = []
    """The company's own roles, and `approver`, `auditor` or `admin`."""
    tenant: str = ""
    """Approvals and repeats stay within a tenant."""
    attributes: dict[str, str | int] = {}
    """Further values for `bind` and rules, as `user.NAME`."""


class Config(Section):
    models: dict[str, ModelConfig]
    """The models by name. One must be `default`."""
    timezone: TimeZone = ""
    """Such as `Asia/Seoul`: for rules, prompts, cards and audit days. By default the machine's."""
    users: dict[str, UserConfig] = {}
    """Who may ask and decide, beside those who come from single sign-on."""
    default_user: str = ""
    """Who the command line acts as without `--user`. By default the OS account, with no roles."""
    sources: dict[str, SourceConfig] = {}
    """Where tools come from."""
    builtins: BuiltinsConfig = BuiltinsConfig()
    """Settings of the built-in tools."""
    tools: dict[str, Contract] = {}
    """Each tool's contract. It overrides what the tool's source says."""
    knowledge: Collections = {}
    """Folders of documents to search, by name."""
    agents: dict[str, Agent] = {}
    """The agents by name. Without any, `default` has every tool."""
    network: NetworkConfig = NetworkConfig()
    """Proxy and certificates for every outgoing request."""
    limits: Limits = Limits()
    """What one run may spend."""
    privacy: PrivacyConfig = PrivacyConfig()
    """What counts as personal data, and guardrails."""
    server: ServerConfig = ServerConfig()
    """What `mapae serve` listens on and allows."""
    auth: AuthConfig = AuthConfig()
    """Single sign-on."""
    telemetry: TelemetryConfig = TelemetryConfig()
    """Where spans go."""
    prompts: dict[str, PromptConfig] = {}
    """Prompts offered to MCP clients."""
    audit: AuditConfig = AuditConfig()
    """Seals and retention."""
    chat: ChatConfig = ChatConfig()
    """Slack and Teams."""
    storage: StorageConfig = StorageConfig()
    """Where the journal lives."""
    engine: Literal["local"] | TemporalConfig = "local"
    """Who advances runs: this machine, or Temporal's workers."""

    _places: Locations = PrivateAttr(default_factory=Locations)
    _secret_files: list[Path] = PrivateAttr(default_factory=list)

    def model_post_init(self, context: Any) -> None:
        self._places = context or self._places
        named = [self._places.file, *self._places.included, self.storage.key, self.network.key]
        self._secret_files = [self.path(file) for file in named if file]
        self._check_names()

    @property
    def secret_files(self) -> list[Path]:
        """Those that may hold a key. A copy with other storage, as an eval makes, keeps them."""
        return self._secret_files

    @property
    def included_files(self) -> list[Path]:
        """Each PATH of a `${file:PATH}`."""
        return [self.path(file) for file in self._places.included]

    def differences(self, other: Self) -> list[str]:
        """The sections that differ. A key that is stated differs from one left at its default."""
        mine, theirs = (c.model_dump(exclude_unset=True, warnings=False) for c in (self, other))
        return [name for name in type(self).model_fields if mine.get(name) != theirs.get(name)]

    def keeping(self, other: Self, sections: Iterable[str]) -> Self:
        """A copy that has these sections from `other`."""
        kept = self.model_copy(update={name: getattr(other, name) for name in sections})
        kept._secret_files = [*self._secret_files, *other._secret_files]
        stated = (self.model_fields_set - {*sections}) | (other.model_fields_set & {*sections})
        kept.model_fields_set.intersection_update(stated)
        return kept

    @property
    def zone(self) -> ZoneInfo | None:
        """None for the machine's, as `datetime.astimezone` takes it."""
        return ZoneInfo(self.timezone) if self.timezone else None

    def agent_configs(self) -> dict[str, Agent]:
        return self.agents or {"default": Agent()}

    def _check_names(self) -> None:
        """That each model and user which the config names exists. Tools are the catalog's."""
        if "default" not in self.models:
            raise self.error(("models",), "one model must be named `default`.")
        for name, model in self.models.items():
            if model.fallback and model.fallback not in self.models:
                raise self.missing(
                    ("models", name, "fallback"), "model", model.fallback, self.models
                )
        for name, agent in self.agents.items():
            self._check_agent(("agents", name), agent)
        try:
            under = {name: [*a.agents, a.general] for name, a in self.agents.items()}
            TopologicalSorter(under).prepare()
        except CycleError as error:
            cycle = error.args[1]
            raise self.error(
                ("agents", cycle[0]), f"it contains itself: {', '.join(cycle)}."
            ) from None
        if self.users and self.default_user and self.default_user not in self.users:
            raise self.missing(("default_user",), "user", self.default_user, self.users)

    def _check_agent(self, place: KeyPath, agent: Agent) -> None:
        models: dict[KeyPath, str] = {("models", role): name for role, name in agent.models.items()}
        for key, model in (models | {("model",): agent.model}).items():
            if model not in self.models:
                raise self.missing((*place, *key), "model", model, self.models)
        for kind in ("agents", "handoffs", "delegates", "general"):
            named = getattr(agent, kind)
            for position, other in enumerate([named] if isinstance(named, str) else named):
                if named and other not in self.agents:
                    raise self.missing((*place, kind, position), "agent", other, self.agents)

    def check_weights(self, model: str) -> None:
        """For a runtime's start. A command that only reads the journal needs no weights."""
        local = self.models[model].local
        if local and not (self.models[model].is_hub_name or self.path(local).exists()):
            problem = f"there is no {self.path(local)}, and a hub name looks like OWNER/MODEL."
            raise self.error(("models", model, "local"), problem)

    def path(self, relative: str | Path) -> Path:
        return self._places.path(relative)

    def error(self, place: KeyPath, problem: str) -> ConfigError:
        return self._places.error(place, problem)

    def missing(self, place: KeyPath, kind: str, name: str, known: Iterable[str]) -> ConfigError:
        return self._places.missing(place, kind, name, known)
