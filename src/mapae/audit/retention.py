"""Destroys expired content and removes expired runs, one sealed transaction per batch."""

import time

import sqlalchemy as sa

from mapae.audit.database import get_setting, set_setting, truncate_wal
from mapae.audit.erasure import UNFINISHED, UNSETTLED, conversations_with_content
from mapae.audit.seals import Sealer
from mapae.config import Config
from mapae.config.base import max_length
from mapae.journal.security.keys import conversation_key, destroy
from mapae.journal.tables import RUN_INDEXES, cap_usage, changes, conversations, events, runs
from mapae.journal.uploads import Uploads

BATCH_SIZE = 200
INTERVAL_SECONDS = 3600

_IS_OPEN = UNFINISHED | sa.exists().where(changes.c.run == runs.c.id, UNSETTLED)
_HAS_RUNS = sa.exists().where(runs.c.conversation == conversations.c.id)


class RetentionJob:
    def __init__(self, config: Config, sealer: Sealer, longest_cap: float) -> None:
        """`longest_cap` is in seconds. Runs whose changes may still count toward a cap are kept."""
        self._sealer = sealer
        self._facts_seconds = config.audit.retention.facts.total_seconds()
        self._content_seconds = min(
            config.audit.retention.content.total_seconds(), self._facts_seconds
        )
        self._interval = min(INTERVAL_SECONDS, self._content_seconds / 10)
        self._longest_cap = longest_cap
        spans = [max_length(budget.within).total_seconds() for budget in config.budgets]
        self._longest_budget = max(spans, default=0)

    async def apply(self) -> bool:
        """Process one batch, and return True if more may remain.

        Do nothing if any process recently found nothing to remove.
        """
        database, now = self._sealer.journal.database, time.time()

        def find(connection: sa.Connection) -> tuple[list[str], list[str]] | None:
            if abs(now - float(get_setting(connection, "retained") or 0)) < self._interval:
                return None
            return (
                list(connection.scalars(self._expired_conversations(now).limit(BATCH_SIZE))),
                list(connection.scalars(self._expired_runs(now).limit(BATCH_SIZE))),
            )

        # The search takes no lock, so `_remove` checks its results again under one.
        if (found := await database.read(find)) is None:
            return False
        await Uploads(self._sealer.journal).delete_expired()
        if any(found):
            await self._sealer.key()
        await database.write(lambda c: self._remove(c, now, *found), serial=True)
        if any(found):
            self._sealer.journal.cache.clear()
            await truncate_wal(database, 0)
        return any(found)

    def _remove(
        self, connection: sa.Connection, now: float, names: list[str], ids: list[str]
    ) -> None:
        if not names and not ids:
            set_setting(connection, "retained", str(now))
            return
        expired = self._expired_conversations(now).where(conversations.c.id.in_(names))
        erased = [conversation_key(name) for name in connection.scalars(expired)]
        destroy(connection, erased)

        # Destroy content first: a conversation's age is known only from its runs.
        old_runs = self._expired_runs(now).where(
            runs.c.id.in_(ids if len(names) < BATCH_SIZE else [])
        )
        rows = connection.execute(old_runs.add_columns(runs.c.conversation).with_for_update()).all()
        removed = [row.id for row in rows]
        for column in (events.c.run, *(table.c.run for table in RUN_INDEXES), runs.c.id):
            connection.execute(column.table.delete().where(column.in_(removed)))
        emptied = conversations.c.id.in_({row.conversation for row in rows}) & ~_HAS_RUNS
        connection.execute(conversations.delete().where(emptied))
        if erased or removed:
            self._sealer.write(connection, erased=erased, removed=removed)

    def _expired_conversations(self, now: float) -> sa.Select[str]:
        in_use = _HAS_RUNS.where((runs.c.updated >= now - self._content_seconds) | _IS_OPEN)
        return conversations_with_content().where(_HAS_RUNS, ~in_use)

    def _expired_runs(self, now: float) -> sa.Select[str]:
        before = now - max(self._facts_seconds, self._longest_budget)
        capped = sa.exists().where(
            cap_usage.c.run == runs.c.id, cap_usage.c.at >= now - self._longest_cap
        )
        old = (runs.c.started < before) & (runs.c.updated < before)
        return sa.select(runs.c.id).where(old, ~_IS_OPEN, ~capped)
