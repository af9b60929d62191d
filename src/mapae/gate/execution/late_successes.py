"""Stores changes that succeeded after being settled as not done, until people acknowledge them."""

import logging
from datetime import datetime, timedelta

from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.journal.state import Call, RunState
from mapae.users import User
from mapae.values import Frozen

KEEP = timedelta(days=30)


class LateSuccess(Frozen):
    """Holds no free text, so it may be sent to a webhook."""

    call: str
    run: str
    tool: str
    user: str
    tenant: str
    settled_by: list[str]
    at: datetime
    acknowledged_by: list[str] = []

    def concerns(self, user: User) -> bool:
        return user.tenant == self.tenant and user.id in (self.user, *self.settled_by)


class LateSuccesses:
    def __init__(self, journal: Journal) -> None:
        self._records = EncryptedKV(journal, "late successes")

    async def add(self, state: RunState, call: Call) -> None:
        late = LateSuccess(
            call=call.id,
            run=state.started.run,
            tool=call.proposed.tool,
            user=state.started.user,
            tenant=state.started.tenant,
            settled_by=list(dict.fromkeys(word.user for word in call.resolutions)),
            at=now(),
        )
        logging.getLogger("mapae").warning(
            "%s (%s) was settled as not done, but it did succeed.", late.tool, late.call
        )
        expired = (await self._records.items()).keys() - {one.call for one in await self.recent()}
        await self._records.put({**dict.fromkeys(expired), late.call: late.to_json()})

    async def recent(self) -> list[LateSuccess]:
        """Return the late successes of the last 30 days, oldest first."""
        found = map(LateSuccess.model_validate, (await self._records.items()).values())
        return sorted((one for one in found if now() - one.at < KEEP), key=lambda one: one.at)

    async def unacknowledged(self, user: User | None) -> list[LateSuccess]:
        """Return those that `user`, or with None anyone concerned, has not acknowledged."""
        return [
            late
            for late in await self.recent()
            if user is None or late.concerns(user)
            if ({user.id} if user else {late.user, *late.settled_by}) - set(late.acknowledged_by)
        ]

    async def acknowledge(self, call: str, user: User) -> None:
        if call in [late.call for late in await self.unacknowledged(user)]:
            await self._records.update(
                call,
                lambda kept: (
                    kept and kept | {"acknowledged_by": [*kept["acknowledged_by"], user.id]}
                ),
            )
