"""The root of the config, with the checks that span sections."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import PrivateAttr

from mapae.config.agents import Agent, Limits
from mapae.config.base import Section, TimeZone
from mapae.config.budgets import UsageBudget
from mapae.config.contract import Contract
from mapae.config.deployment import AuditConfig, NetworkConfig, StorageConfig, TemporalConfig
from mapae.config.knowledge import Collections
from mapae.config.models import ModelConfig
from mapae.config.privacy import PrivacyConfig
from mapae.config.schedules import Schedule
from mapae.config.server import AuthConfig, ChatConfig, PromptConfig, ServerConfig, TelemetryConfig
from mapae.config.sources import BuiltinsConfig, SourceConfig
from mapae.config.users import CalendarConfig, UserConfig
from mapae.config.yaml_reader import KeyPath, Locations
from mapae.errors import ConfigError


class Config(Section):
    """The validated contents of `mapae.yaml`."""

    models: dict[str, ModelConfig]
    """The models by name. One must be `default`."""
    timezone: TimeZone = ""
    """For rules, prompts, cards and audit dates, such as `Asia/Seoul`. By default the machine's."""
    calendar: CalendarConfig | None = None
    """The business days. With it, rules can use `business_day`."""
    users: dict[str, UserConfig] = {}
    """Users who may make requests and decisions, in addition to those from single sign-on."""
    default_user: str = ""
    """The user for commands without `--user`. By default the OS account, with no roles."""
    sources: dict[str, SourceConfig] = {}
    """Where tools come from."""
    builtins: BuiltinsConfig = BuiltinsConfig()
    """Settings of the built-in tools."""
    tools: dict[str, Contract] = {}
    """Each tool's contract. It overrides what the tool's source declares."""
    knowledge: Collections = {}
    """Folders of documents to search, by name."""
    agents: dict[str, Agent] = {}
    """The agents by name. If there are none, an agent named `default` has every tool."""
    schedules: dict[str, Schedule] = {}
    """Requests that a server starts at set times, by name."""
    network: NetworkConfig = NetworkConfig()
    """Proxy and certificates for every outgoing request."""
    limits: Limits = Limits()
    """Limits for one run."""
    budgets: list[UsageBudget] = []
    """Limits on the tokens or cost of a user or tenant over a period."""
    privacy: PrivacyConfig = PrivacyConfig()
    """What counts as personal data, and guardrails."""
    server: ServerConfig = ServerConfig()
    """The address and request limits of `mapae serve`."""
    auth: AuthConfig = AuthConfig()
    """Single sign-on."""
    telemetry: TelemetryConfig = TelemetryConfig()
    """Where OpenTelemetry spans are sent."""
    prompts: dict[str, PromptConfig] = {}
    """Prompts offered to MCP clients."""
    audit: AuditConfig = AuditConfig()
    """Seals and retention."""
    chat: ChatConfig = ChatConfig()
    """Slack and Teams."""
    storage: StorageConfig = StorageConfig()
    """Where the journal is stored."""
    engine: Literal["local"] | TemporalConfig = "local"
    """What executes runs: this process, or Temporal workers."""

    _locations: Locations = PrivateAttr(default_factory=Locations)
    _secret_files: list[Path] = PrivateAttr(default_factory=list)

    def model_post_init(self, context: Any) -> None:
        self._locations = context or self._locations
        named = [
            self._locations.file,
            *self._locations.included,
            self.storage.key,
            self.network.key,
        ]
        self._secret_files = [self.path(file) for file in named if file]
        self._check_names()

    @property
    def secret_files(self) -> list[Path]:
        """Files that may hold a secret. They stay listed when an eval replaces `storage`."""
        return self._secret_files

    @property
    def included_files(self) -> list[Path]:
        """The files that `${file:PATH}` references include."""
        return [self.path(file) for file in self._locations.included]

    @property
    def references(self) -> dict[KeyPath, str]:
        """The values that hold a `${...}` reference, as they were written."""
        return self._locations.references

    @property
    def substituted(self) -> set[str]:
        """The texts that those references stand for."""
        return self._locations.substituted

    def with_same_origin(self, sections: dict[str, Any]) -> Self:
        """Return a config with these sections, whose paths and errors refer to this one's file."""
        return self.model_validate(sections, context=self._locations)

    def differences(self, other: Self) -> list[str]:
        """Name the sections that differ. An explicit key differs from an omitted default."""
        mine, theirs = (c.model_dump(exclude_unset=True, warnings=False) for c in (self, other))
        return [name for name in type(self).model_fields if mine.get(name) != theirs.get(name)]

    def with_sections_from(self, other: Self, sections: Collection[str]) -> Self:
        """Return a copy that takes the named sections from `other`."""
        kept = self.model_copy(update={name: getattr(other, name) for name in sections})
        kept._secret_files = [*self._secret_files, *other._secret_files]
        references = {p: text for p, text in self.references.items() if p[0] not in sections}
        references |= {p: text for p, text in other.references.items() if p[0] in sections}
        substituted = self.substituted | other.substituted
        kept._locations = replace(self._locations, references=references, substituted=substituted)
        explicit = (self.model_fields_set - {*sections}) | (other.model_fields_set & {*sections})
        kept.model_fields_set.intersection_update(explicit)
        return kept

    @property
    def zone(self) -> ZoneInfo | None:
        """The time zone, or None for the machine's, as `datetime.astimezone` expects."""
        return ZoneInfo(self.timezone) if self.timezone else None

    def agent_configs(self) -> dict[str, Agent]:
        return self.agents or {"default": Agent()}

    def _check_names(self) -> None:
        """Check that every model, agent and user named exists. The catalog checks tool names."""
        if "default" not in self.models:
            raise self.error(("models",), "one model must be named `default`.")
        for name, model in self.models.items():
            if model.fallback and model.fallback not in self.models:
                raise self.missing(
                    ("models", name, "fallback"), "model", model.fallback, self.models
                )
        for name, agent in self.agents.items():
            self._check_agent(("agents", name), agent)
        for name, schedule in self.schedules.items():
            self._check_schedule(("schedules", name), schedule)
        for number, budget in enumerate(self.budgets):
            if budget.cost and not any(model.price for model in self.models.values()):
                raise self.error(("budgets", number, "cost"), "no model has a `price`.")
        try:
            children = {name: [*a.agents, a.general] for name, a in self.agents.items()}
            TopologicalSorter(children).prepare()
        except CycleError as error:
            cycle = error.args[1]
            raise self.error(
                ("agents", cycle[0]), f"it contains itself: {', '.join(cycle)}."
            ) from None
        if self.users and self.default_user and self.default_user not in self.users:
            raise self.missing(("default_user",), "user", self.default_user, self.users)
        self._check_users()

    def _check_users(self) -> None:
        for name, user in self.users.items():
            deputy = user.deputy.user if user.deputy else ""
            for key, other in ((("manager",), user.manager), (("deputy", "user"), deputy)):
                place = ("users", name, *key)
                if other == name:
                    raise self.error(place, f"{name} cannot be their own {key[0]}.")
                if other in self.users and self.users[other].tenant != user.tenant:
                    raise self.error(place, f"{other} belongs to another tenant.")
                # With single sign-on, it may be someone who has not signed in yet.
                if other and other not in self.users and not self.auth.issuer:
                    raise self.missing(place, "user", other, self.users)
        try:
            TopologicalSorter({name: [u.manager] for name, u in self.users.items()}).prepare()
        except CycleError as error:
            cycle = error.args[1]
            problem = f"the managers form a circle: {', '.join(reversed(cycle))}."
            raise self.error(("users", cycle[0], "manager"), problem) from None

    def _check_schedule(self, key_path: KeyPath, schedule: Schedule) -> None:
        if self.users and schedule.user not in self.users:
            raise self.missing((*key_path, "user"), "user", schedule.user, self.users)
        agents, agent = self.agent_configs(), schedule.agent or "default"
        if agent not in agents and (schedule.agent is not None or len(agents) > 1):
            raise self.missing((*key_path, "agent"), "agent", agent, agents)

    def _check_agent(self, key_path: KeyPath, agent: Agent) -> None:
        models: dict[KeyPath, str] = {("models", role): name for role, name in agent.models.items()}
        for key, model in (models | {("model",): agent.model}).items():
            if model not in self.models:
                raise self.missing((*key_path, *key), "model", model, self.models)
        for kind in ("agents", "handoffs", "delegates", "general"):
            named = getattr(agent, kind)
            for position, other in enumerate([named] if isinstance(named, str) else named):
                if named and other not in self.agents:
                    raise self.missing((*key_path, kind, position), "agent", other, self.agents)

    def check_weights(self, model: str) -> None:
        """Check that a local model exists. Not done on load: reading the journal needs no model."""
        local = self.models[model].local
        if local and not (self.models[model].is_hub_name or self.path(local).exists()):
            problem = f"there is no {self.path(local)}, and a hub name looks like OWNER/MODEL."
            raise self.error(("models", model, "local"), problem)

    def path(self, relative: str | Path) -> Path:
        """Resolve a path against the config file's folder."""
        return self._locations.path(relative)

    def error(self, key_path: KeyPath, problem: str) -> ConfigError:
        """Build an error that names the file, the line and the key."""
        return self._locations.error(self._as_written(key_path), problem)

    def missing(self, key_path: KeyPath, kind: str, name: str, known: Iterable[str]) -> ConfigError:
        """Build the error for a name that is not in `known`, suggesting the closest one."""
        return self._locations.missing(self._as_written(key_path), kind, name, known)

    def is_substituted(self, key_path: KeyPath) -> bool:
        """Return whether any value under this key came from `${...}`, and so may be a secret."""
        return any(key[: len(key_path)] == key_path for key in self._locations.references)

    def _as_written(self, key_path: KeyPath) -> KeyPath:
        """Replace a tool's new name with the key under which the file has its contract."""
        if len(key_path) < 2 or key_path[0] != "tools" or key_path[1] in self.tools:
            return key_path
        keys = (key for key, contract in self.tools.items() if contract.name == key_path[1])
        return ("tools", next(keys, key_path[1]), *key_path[2:])
