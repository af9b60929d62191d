"""Keeps a runtime from closing silently before it has sent an approved change."""

import logging
from contextlib import suppress

from mapae.engines import Engine
from mapae.engines.local import LocalEngine
from mapae.errors import MapaeError
from mapae.journal.journal import Journal

logger = logging.getLogger("mapae")


class DecidedRuns:
    """The runs that a decision made through this runtime has woken, until they end."""

    def __init__(self, journal: Journal, engine: Engine) -> None:
        self.is_server = False
        """A server must stop promptly, and continues its runs when it starts again."""
        self._journal = journal
        # With Temporal, workers advance the runs whether or not this process lives.
        self._engine = engine if isinstance(engine, LocalEngine) else None
        self._runs: set[str] = set()

    def add(self, run: str) -> None:
        if self._engine:
            self._runs.add(run)

    def discard(self, run: str) -> None:
        self._runs.discard(run)

    async def finish(self) -> None:
        """Wait until each run has ended or waits again."""
        if self._engine and not self.is_server:
            await self._engine.join(self._runs)

    async def warn_of_unsent(self) -> None:
        """Log each approved change that an exception or a shutdown has left unsent."""
        for run in sorted(self._runs):
            with suppress(MapaeError):  # whoever resumes the run gets this error
                if await self._journal.due(run):
                    state = (await self._journal.load(run)).state
                    for call in state.calls.values():
                        if call.approval and not (call.intent or call.result):
                            logger.warning(
                                "The runtime closed before it acted on the decision about %s (%s). "
                                "Continue with `mapae resume %s`, or start the server.",
                                call.proposed.tool,
                                call.id,
                                run,
                            )
