"""Destroy old content and remove old runs. Each batch is one transaction, with its seal."""

import time

import sqlalchemy as sa

from mapae.audit.database import get_setting, set_setting, truncate_wal
from mapae.audit.erasure import UNFINISHED, UNSETTLED, conversations_with_content
from mapae.audit.seals import Sealer
from mapae.config import Config
from mapae.journal.security.keys import conversation_key, destroy
from mapae.journal.tables import changes, conversations, events, runs

BATCH = 200
EVERY_SECONDS = 3600

_WAITS = UNFINISHED | sa.exists().where(changes.c.run == runs.c.id, UNSETTLED)
_ITS_RUNS = sa.exists().where(runs.c.conversation == conversations.c.id)


class RetentionJob:
    def __init__(self, config: Config, sealer: Sealer, longest_cap: float) -> None:
        """A run whose change may still count toward a cap is not removed."""
        self._sealer = sealer
        self._facts = config.audit.retention.facts.total_seconds()
        self._content = min(config.audit.retention.content.total_seconds(), self._facts)
        self._every = min(EVERY_SECONDS, self._content / 10)
        self._longest_cap = longest_cap

    async def apply(self) -> bool:
        """One batch, unless some process has lately left nothing to do. True if there is more."""
        database, now = self._sealer.journal.database, time.time()

        def find(connection: sa.Connection) -> tuple[list[str], list[str]] | None:
            if abs(now - float(get_setting(connection, "retained") or 0)) < self._every:
                return None
            return (
                list(connection.scalars(self._expired(now).limit(BATCH))),
                list(connection.scalars(self._outlived(now).limit(BATCH))),
            )

        # The search holds no lock; what it found is checked again under one.
        if (found := await database.read(find)) is None:
            return False
        if any(found):
            await self._sealer.key()
        await database.write(lambda c: self._remove(c, now, *found), serial=True)
        if any(found):
            await truncate_wal(database, 0)
        return any(found)

    def _remove(
        self, connection: sa.Connection, now: float, names: list[str], ids: list[str]
    ) -> None:
        if not names and not ids:
            set_setting(connection, "retained", str(now))
            return
        expired = self._expired(now).where(conversations.c.id.in_(names))
        erased = [conversation_key(name) for name in connection.scalars(expired)]
        destroy(connection, erased)

        # Content goes first: once its runs are gone, nothing says how old a conversation is.
        outlived = self._outlived(now).where(runs.c.id.in_(ids if len(names) < BATCH else []))
        rows = connection.execute(outlived.add_columns(runs.c.conversation).with_for_update()).all()
        removed = [row.id for row in rows]
        for column in (events.c.run, changes.c.run, runs.c.id):
            connection.execute(column.table.delete().where(column.in_(removed)))
        emptied = conversations.c.id.in_({row.conversation for row in rows}) & ~_ITS_RUNS
        connection.execute(conversations.delete().where(emptied))
        if erased or removed:
            self._sealer.write(connection, erased=erased, removed=removed)

    def _expired(self, now: float) -> sa.Select[str]:
        in_use = _ITS_RUNS.where((runs.c.updated >= now - self._content) | _WAITS)
        return conversations_with_content().where(_ITS_RUNS, ~in_use)

    def _outlived(self, now: float) -> sa.Select[str]:
        before = now - self._facts
        capped = sa.exists().where(
            changes.c.run == runs.c.id, changes.c.cap != "", changes.c.at >= now - self._longest_cap
        )
        old = (runs.c.started < before) & (runs.c.updated < before)
        return sa.select(runs.c.id).where(old, ~_WAITS, ~capped)
