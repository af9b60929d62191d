"""An engine does one thing: advance this run, now or at its wake time."""

from collections.abc import Awaitable, Callable
from typing import Protocol

Advance = Callable[[str], Awaitable[bool]]
"""True if the run has ended."""


class Engine(Protocol):
    def wake(self, run: str) -> None:
        """The run is due. This may be lost: the journal still says so, and `work` finds it."""

    async def work(self) -> None:
        """Until cancelled, pick up runs that are due or have lost their owner."""

    async def aclose(self) -> None:
        """Stop advancing. Changes in flight finish, and every run can be resumed."""
