"""Records each config that takes effect, and lists them with their differences."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from difflib import SequenceMatcher
from itertools import zip_longest

import sqlalchemy as sa

from mapae.config import Config
from mapae.journal import events as ev
from mapae.journal.journal import Journal
from mapae.journal.tables import CONFIG_AGENT, IS_CONFIG_RECORD, events, runs
from mapae.policy.redaction import Redactor, plain_values, source_files
from mapae.users import User, os_account
from mapae.values import Frozen, Json, JsonObject, literal

_NEWEST_FIRST = sa.select(runs.c.id).where(IS_CONFIG_RECORD).order_by(runs.c.started.desc())
_NEWEST = (
    _NEWEST_FIRST.with_only_columns(events.c.facts)
    .join_from(runs, events, (events.c.run == runs.c.id) & (events.c.seq == 2))
    .limit(1)
)
"""The facts of the newest record's notice."""


class Difference(Frozen):
    """One key that differs between two configs. `was` or `now` is None if it is absent there."""

    key: str
    was: Json = None
    now: Json = None


class ConfigVersion(Frozen):
    """A config that took effect."""

    version: str
    """What events name in their `config` field."""
    at: datetime
    account: str
    """The OS account of the process that first used it."""
    previous: str
    """The version that it replaced. Empty for the oldest one on record."""
    changes: list[Difference]
    config: Json
    """The whole config, without its secrets."""


class _AlreadyRecorded(Exception):
    pass


class ConfigHistory:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def version_of(self, config: Config) -> str:
        """Return a keyed digest of all the config's values. Comments and layout do not count."""
        files = await asyncio.to_thread(source_files, config)
        return self._journal.digest("config", plain_values(config), files)[:12]

    async def record(self, config: Config, version: str) -> None:
        """Record the config, unless it is already the newest on record."""
        journal = self._journal

        def check_is_new(connection: sa.Connection) -> None:
            if f'"version":"{version}"' in (connection.scalar(_NEWEST) or ""):
                raise _AlreadyRecorded

        def redact() -> JsonObject:
            return Redactor(config, journal.digest).document(source_files(config))

        with suppress(_AlreadyRecorded):
            await journal.database.read(check_is_new)
            await journal.administer(
                User(id=os_account()),
                "config_applied",
                {"version": version},
                check_is_new,  # several processes may start at once
                agent=CONFIG_AGENT,
                data=await asyncio.to_thread(redact),
            )

    async def versions(self, limit: int, before: datetime | None = None) -> list[ConfigVersion]:
        """List the configs that took effect, newest first."""
        query = _NEWEST_FIRST.limit(limit + 1)
        query = query.where(runs.c.started < before.timestamp()) if before else query

        def read(connection: sa.Connection) -> list[ConfigVersion]:
            states = [
                self._journal.read_run(connection, run).state
                for run in connection.scalars(query).all()
            ]
            found = [(state.started, _record_of(state.events)) for state in states]
            older = [*(record for _, record in found[1:]), None]
            return [
                ConfigVersion(
                    version=record.details["version"],
                    at=started.at,
                    account=started.account,
                    previous=previous.details["version"] if previous else "",
                    changes=list(differences(previous.data, record.data)) if previous else [],
                    config=record.data,
                )
                for (started, record), previous in zip(found[:limit], older, strict=False)
            ]

        return await self._journal.database.read(read)


def _record_of(run: list[ev.Event]) -> ev.Notice:
    return next(event for event in run if isinstance(event, ev.Notice))


def differences(was: Json, now: Json, key: str = "") -> Iterator[Difference]:
    """Yield the smallest parts that differ. Inserting into a list changes only that item."""
    if literal(was) == literal(now):
        return
    if isinstance(was, dict) and isinstance(now, dict):
        for name in was | now:
            yield from differences(was.get(name), now.get(name), f"{key}.{name}" if key else name)
    elif isinstance(was, list) and isinstance(now, list) and any(isinstance(i, dict) for i in now):
        matcher = SequenceMatcher(None, list(map(literal, was)), list(map(literal, now)), False)
        for _, old_start, old_end, start, end in matcher.get_opcodes():
            old, new = was[old_start:old_end], now[start:end]
            for offset, pair in enumerate(zip_longest(old, new)):
                position = (start if offset < len(new) else old_start) + offset
                yield from differences(*pair, key=f"{key}.{position}")
    else:
        yield Difference(key=key, was=was, now=now)
