"""The whole of `mapae.yaml`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import PrivateAttr

from mapae.config.agents import AgentConfig, Limits
from mapae.config.base import Section
from mapae.config.contract import Contract
from mapae.config.models import ModelConfig
from mapae.config.sources import SourceConfig
from mapae.config.storage import StorageConfig
from mapae.errors import ConfigError, nearest

Place = tuple[str | int, ...]


class UserConfig(Section):
    roles: list[str] = []
    """The company's own roles, and `approver`, `auditor` or `admin`."""
    tenant: str = ""
    """Approvals and repeats stay within a tenant."""
    attributes: dict[str, str | int] = {}
    """Further values for `bind` and rules, as `user.NAME`."""


class Config(Section):
    models: dict[str, ModelConfig]
    users: dict[str, UserConfig] = {}
    default_user: str = ""
    sources: dict[str, SourceConfig] = {}
    tools: dict[str, Contract] = {}
    agents: dict[str, AgentConfig] = {}
    limits: Limits = Limits()
    storage: StorageConfig = StorageConfig()
    engine: Literal["local"] = "local"

    _file: Path | None = PrivateAttr(None)
    _lines: dict[Place, int] = PrivateAttr(default_factory=dict)

    def path(self, relative: str | Path) -> Path:
        """A path from the config: relative to its file, or to the working folder without one."""
        return (self._file.parent if self._file else Path.cwd()) / Path(relative).expanduser()

    def error(self, place: Place, problem: str) -> ConfigError:
        """An error that names the line of `place`, such as ("agents", "default", "tools", 0)."""
        lines = (self._lines.get(place[:depth]) for depth in range(len(place), 0, -1))
        line = next(filter(None, lines), None)
        where = f"{self._file.name}, line {line}: " if self._file and line else ""
        return ConfigError(f"{where}{'.'.join(map(str, place))}: {problem}")

    def missing(self, place: Place, kind: str, name: str, known: Iterable[str]) -> ConfigError:
        return self.error(place, f"there is no {kind} {name!r}.{nearest(name, known)}")
