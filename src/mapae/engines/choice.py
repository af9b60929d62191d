"""The engine that the config names."""

from importlib.util import find_spec

from mapae.config import Config
from mapae.engines.base import Advance, Engine
from mapae.engines.local import LocalEngine
from mapae.journal.journal import Journal


def engine_for(config: Config, journal: Journal, advance: Advance) -> Engine:
    if config.engine == "local":
        return LocalEngine(journal, advance)
    if journal.database.is_sqlite:
        raise config.error(("engine",), "Temporal needs PostgreSQL: set `storage.url` too.")
    if not find_spec("temporalio"):
        raise config.error(("engine",), "Temporal needs the extra: install mapae[temporal].")
    from mapae.engines.temporal import TemporalEngine

    return TemporalEngine(config, journal, advance)
