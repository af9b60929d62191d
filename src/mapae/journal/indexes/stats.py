"""Statistics across runs, for dashboards and metrics. It reads only indexes and facts."""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo

import sqlalchemy as sa

from mapae.journal.indexes.changes import Change, oldest_pending, undecided
from mapae.journal.journal import ADMINISTRATION, Journal
from mapae.journal.tables import changes, events, runs
from mapae.values import JsonObject

SAMPLE = 2000
"""Repairs and waiting times are read from this many of the latest runs."""

_FACT_PATTERNS = ('"repairs":["', '"type":"approval_needed"', '"type":"vote"')
_OPEN_RUNS = (
    sa.select(runs.c.reason, sa.func.count())
    .where(runs.c.status.in_(("running", "waiting")))
    .group_by(runs.c.reason)
)
_UNKNOWN = sa.select(sa.func.count()).where(changes.c.status == "unknown")


@dataclass
class Activity:
    days: dict[date, Counter[str]]
    """The number of runs started on each day, by status."""
    statuses: Counter[str] = field(default_factory=Counter)
    stops: Counter[str] = field(default_factory=Counter)
    repairs: Counter[str] = field(default_factory=Counter)
    waits: list[float] = field(default_factory=list)
    """Seconds from a request for approval to each vote on it."""
    damaged: set[str] = field(default_factory=set)
    """The sampled runs that lack an event, or have one that cannot be read."""


class Stats:
    def __init__(self, journal: Journal) -> None:
        self._read = journal.database.read

    async def undecided(self) -> list[Change]:
        return await self._read(lambda connection: list(undecided(connection, None)))

    async def unknown_outcomes(self) -> int:
        return await self._read(lambda connection: connection.execute(_UNKNOWN).scalar_one())

    async def oldest_request(self) -> float | None:
        """Return the timestamp of the oldest request for approval that is still open."""
        return await self._read(oldest_pending)

    async def open_runs(self) -> Counter[str]:
        """Count unfinished runs by their wait reason, or as `running`."""
        rows = await self._read(lambda connection: connection.execute(_OPEN_RUNS).all())
        return Counter({reason or "running": count for reason, count in rows})

    async def activity(self, days: int, zone: tzinfo | None, **equal: str | None) -> Activity:
        """Summarise the last `days` calendar days in `zone`, filtered by `user` or `tenant`."""
        today = datetime.now(zone).date()
        dates = [today - timedelta(days=back) for back in reversed(range(days))]
        since = datetime.combine(dates[0], time.min, zone).timestamp()
        conditions = [runs.c[name] == value for name, value in equal.items() if value is not None]
        conditions += [runs.c.started >= since, runs.c.conversation != ADMINISTRATION]
        day = sa.func.floor((runs.c.started - since) / 86400).label("day")
        counts = sa.select(day, runs.c.status, runs.c.reason, sa.func.count()).where(*conditions)
        counts = counts.group_by("day", runs.c.status, runs.c.reason)
        latest = (
            sa.select(runs.c.id).where(*conditions).order_by(runs.c.started.desc()).limit(SAMPLE)
        )
        marked = sa.or_(*(events.c.facts.contains(mark) for mark in _FACT_PATTERNS))
        facts = sa.select(events.c.run, events.c.facts).where(events.c.run.in_(latest), marked)
        stored = sa.select(sa.func.count()).where(events.c.run == runs.c.id).scalar_subquery()
        incomplete = sa.select(runs.c.id).where(
            runs.c.id.in_(latest.correlate(None)), stored < runs.c.seq
        )

        def read(connection: sa.Connection) -> Activity:
            found = Activity({one: Counter() for one in dates})
            for n, status, reason, count in connection.execute(counts):
                found.days[dates[min(int(n), days - 1)]][status] += count
                found.statuses[status] += count
                if status == "stopped":
                    found.stops[reason] += count
            asked: dict[str, datetime] = {}
            found.damaged.update(connection.scalars(incomplete))
            for run, text in connection.execute(facts.order_by(events.c.seq)):
                try:
                    _count(json.loads(text), found, asked)
                except (ValueError, KeyError, TypeError):
                    found.damaged.add(run)
            return found

        return await self._read(read)


def _count(fact: JsonObject, found: Activity, asked: dict[str, datetime]) -> None:
    at = datetime.fromisoformat(fact["at"])
    if fact["type"] == "model_reply":
        found.repairs.update(fact["repairs"])
    elif fact["type"] == "approval_needed":
        asked[fact["call"]] = at
    elif fact["type"] == "vote":
        found.waits.append(max(0, (at - asked[fact["call"]]).total_seconds()))
