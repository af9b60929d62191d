"""Engines decide which process advances a run, and when."""

from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import Protocol

from mapae.config import Config
from mapae.engines.local import LocalEngine
from mapae.journal.journal import Journal

Advance = Callable[[str], Awaitable[bool]]
"""Advances a run, and returns whether it has ended."""


class Engine(Protocol):
    def wake(self, run: str) -> None:
        """Advance the run soon. If this request is lost, `work` still finds the run."""

    async def work(self) -> None:
        """Until cancelled, pick up runs that are due or have lost their owner."""

    async def aclose(self) -> None:
        """Stop advancing runs. Changes in flight finish, and every run can be resumed."""


def engine_for(config: Config, journal: Journal, advance: Advance) -> Engine:
    if config.engine == "local":
        return LocalEngine(journal, advance)
    if journal.database.is_sqlite:
        raise config.error(("engine",), "Temporal needs PostgreSQL: set `storage.url` too.")
    if not find_spec("temporalio"):
        raise config.error(("engine",), "Temporal needs the extra: install mapae[temporal].")
    from mapae.engines.temporal import TemporalEngine

    return TemporalEngine(config, journal, advance)
