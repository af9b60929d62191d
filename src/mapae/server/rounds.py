"""Goes round what waits for a decision, until someone has been told of each: a webhook, or chat.

What waits is read from the journal, not from this process's events, so that a request made from
the CLI, or while every server was down, is told too.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from mapae.errors import MapaeError
from mapae.journal.records import Records

NEVER = 1e18
"""When something that has arrived is due again."""
UNREADABLE_SECONDS = 30

T = TypeVar("T")


class Rounds:
    def __init__(self, records: Records, at_once: int) -> None:
        """`records` is where the servers note their attempts, by the ids that `make` is given."""
        self._records, self._at_once = records, at_once
        self.due: dict[str, float] = {}

    async def make(
        self, waiting: Mapping[str, T], attempt: Callable[[str, T], Awaitable[float]]
    ) -> None:
        """`attempt` tries to tell of one change, and gives the time at which to try again."""
        if over := self.due.keys() - waiting.keys():
            await self._records.put(dict.fromkeys(over))
        due = self.due = {id: self.due.get(id, 0) for id in waiting}
        # The longest overdue first, so that one which is always refused holds up no other.
        now = time.time()
        queue = iter(sorted((id for id in due if due[id] <= now), key=due.__getitem__))

        async def deliver() -> None:
            for id in queue:
                try:
                    due[id] = await attempt(id, waiting[id])
                except MapaeError as error:
                    due[id] = time.time() + UNREADABLE_SECONDS
                    logging.getLogger("mapae").error("Nobody can be told of %s: %s", id, error)

        async with asyncio.TaskGroup() as group:
            for _ in range(self._at_once):
                group.create_task(deliver())
