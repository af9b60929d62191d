"""What the catalog asks of a source."""

from collections.abc import Sequence
from typing import Protocol

from mapae.tools import Tool


class Source(Protocol):
    """Made as `Class(name, config, journal)`, where `config.sources[name]` holds its settings.

    It may also have `instructions`, for agents that use its tools, and `async release(run)`.
    """

    async def tools(self) -> Sequence[Tool]:
        """Its tools under its own names. Asked before each run, so it must be cheap.

        Returning the same objects says that nothing changed.
        """

    async def aclose(self) -> None: ...
