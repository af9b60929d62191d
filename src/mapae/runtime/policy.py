"""The entry points to a config's history, and to tests and replays of its rules."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from mapae.config import Config
from mapae.config.deployment import StorageConfig
from mapae.errors import MapaeError
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.journal.user_directory import UserDirectory
from mapae.policy.case_runner import CaseRunner, PolicyTestReport
from mapae.policy.history import ConfigHistory, ConfigVersion
from mapae.policy.replay import Replay, ReplayReport
from mapae.run_context import ConfigState, InFlightCalls, Services
from mapae.runtime.builder import ServicesBuilder, closer
from mapae.runtime.overrides import Overrides
from mapae.values import JsonObject


class PolicyService:
    """Callers must check roles first, since the answers span all tenants."""

    def __init__(self, services: Callable[[], Services]) -> None:
        self._services = services

    @property
    def version(self) -> str:
        """The version of the config in force in this process."""
        return self._services().config_version

    async def history(
        self, *, limit: int = 50, before: datetime | None = None
    ) -> list[ConfigVersion]:
        """List the configs that took effect, newest first, each with what it changed."""
        return await ConfigHistory(self._services().journal).versions(limit, before)


async def check_policy(config: Config, cases: Path) -> PolicyTestReport:
    """Judge a file of cases. It uses no model, runs no tool, and does not open the journal."""
    async with _without_effect(config) as services:
        return await CaseRunner(services, cases).run()


async def replay_policy(
    current: Config, new: Config, since: datetime | None = None, until: datetime | None = None
) -> ReplayReport:
    """Put the calls in `current`'s journal through `new`. Nothing is executed or recorded."""
    async with aclosing(await Journal.open(current)) as journal:
        pins = await EncryptedKV(journal, "pins").items()
        async with _without_effect(new, pins) as services:
            return await Replay(services, journal).run(since, until)


@asynccontextmanager
async def _without_effect(
    config: Config, pins: JsonObject | None = None
) -> AsyncIterator[Services]:
    """Load a config's tools on a temporary journal. A server with `pins` is not contacted."""

    async def state() -> ConfigState:
        return "current"

    with TemporaryDirectory(prefix="mapae-policy-") as folder:
        storage = StorageConfig(url=f"sqlite:///{folder}/mapae.db", key=f"{folder}/master.key")
        config = config.model_copy(update={"storage": storage})
        async with aclosing(await Journal.open(config)) as journal:
            await EncryptedKV(journal, "pins").put(pins or {})
            builder = ServicesBuilder(
                journal,
                UserDirectory(config, journal),
                InFlightCalls(wake=lambda _: None),
                Overrides({}, {}, ()),
                executors={},
                deps=None,
                report=None,
                uses_models=False,
            )
            services = await builder.build(config, state, None)
            async with closer(services):
                for name, source in services.catalog.sources.items():
                    if source.offered is None:
                        raise MapaeError(f"The source {name} is down. {source.problem}")
                yield services
