"""Counts for the overview, from the indexes and the clear facts. No content is decrypted."""

import json
import statistics
import time
from bisect import bisect
from collections import Counter
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

import sqlalchemy as sa

from mapae.gate.approval import may_decide
from mapae.journal.journal import ADMINISTRATION, Journal
from mapae.journal.tables import changes, events, runs
from mapae.users import User

DAYS = 14
SAMPLE = 2000
"""Repairs and waiting times are read from this many of the latest runs."""
WAIT_LIMITS = (60, 600, 3600, 4 * 3600)

_MARKS = ('"repairs":["', '"type":"approval_needed"', '"type":"vote"')


@dataclass
class Figures:
    days: dict[date, Counter[str]]
    statuses: Counter[str] = field(default_factory=Counter)
    stops: Counter[str] = field(default_factory=Counter)
    repairs: Counter[str] = field(default_factory=Counter)
    waits: list[float] = field(default_factory=list)
    """Seconds from a request for approval to each vote on it."""

    @property
    def busiest(self) -> int:
        return max(counts.total() for counts in self.days.values())

    @property
    def median_wait(self) -> float:
        return statistics.median(self.waits)

    @property
    def wait_bands(self) -> list[tuple[str, int]]:
        counts = Counter(bisect(WAIT_LIMITS, wait) for wait in self.waits)
        names = [*map(str, WAIT_LIMITS), "longer"]
        return [(name, counts[band]) for band, name in enumerate(names)] if counts else []


async def overview(journal: Journal, **equal: str | None) -> Figures:
    """The last days, as the server's clock counts them. `user` and `tenant` narrow the runs."""
    days = [date.today() - timedelta(days=back) for back in reversed(range(DAYS))]
    since = datetime.combine(days[0], datetime.min.time()).timestamp()
    chosen = [runs.c[name] == value for name, value in equal.items() if value is not None]
    chosen += [runs.c.started >= since, runs.c.conversation != ADMINISTRATION]
    day = sa.func.floor((runs.c.started - since) / 86400).label("day")
    counts = sa.select(day, runs.c.status, runs.c.reason, sa.func.count()).where(*chosen)
    latest = sa.select(runs.c.id).where(*chosen).order_by(runs.c.started.desc()).limit(SAMPLE)
    marked = sa.or_(*(events.c.facts.contains(mark) for mark in _MARKS))
    facts = sa.select(events.c.facts).where(events.c.run.in_(latest), marked).order_by(events.c.seq)

    def read(connection: sa.Connection) -> Figures:
        found = Figures({one: Counter() for one in days})
        for n, status, reason, count in connection.execute(
            counts.group_by("day", runs.c.status, runs.c.reason)
        ):
            found.days[days[min(int(n), DAYS - 1)]][status] += count
            found.statuses[status] += count
            if status == "stopped":
                found.stops[reason] += count
        asked: dict[str, datetime] = {}
        for fact in map(json.loads, connection.scalars(facts)):
            at = datetime.fromisoformat(fact["at"])
            if fact["type"] == "model_reply":
                found.repairs.update(fact["repairs"])
            elif fact["type"] == "approval_needed":
                asked[fact["call"]] = at
            elif fact["type"] == "vote":
                found.waits.append((at - asked[fact["call"]]).total_seconds())
        return found

    return await journal.database.read(read)


async def inbox_size(journal: Journal, user: User) -> int:
    is_pending = (changes.c.status == "pending") & (changes.c.expires > time.time())
    query = (
        sa.select(changes.c.user, changes.c.roles, sa.func.count())
        .where(is_pending | (changes.c.status == "unknown"), changes.c.tenant == user.tenant)
        .group_by(changes.c.user, changes.c.roles)
    )
    groups = await journal.database.read(lambda connection: connection.execute(query).all())
    return sum(
        count
        for requester, roles, count in groups
        if requester == user.id or may_decide(user, requester, user.tenant, json.loads(roles))
    )
