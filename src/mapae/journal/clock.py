"""Gives times that keep their order when the machine's clock steps back.

Runs and decisions are ordered by their times, and revoking or forgetting applies to what came
before. Deadlines use the machine's clock.
"""

import random
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from mapae.journal.database import execute_raw
from mapae.journal.events import now
from mapae.journal.tables import decisions, runs

MAX_STEP = timedelta(days=7)
"""A stored time that is further ahead came from a wrong clock, and is not followed."""

_LIMIT = sa.bindparam("limit", type_=sa.Double)
_NEWEST = sa.select(
    sa.select(sa.func.max(runs.c.started)).where(runs.c.started < _LIMIT).scalar_subquery(),
    sa.select(sa.func.max(decisions.c.at))
    .where(decisions.c.user == sa.bindparam("who"), decisions.c.at < _LIMIT)
    .scalar_subquery(),
)


def latest_time(connection: sa.Connection, user: str = "") -> datetime:
    """Return the present, or the newest run's start or the user's last decision if it is later."""
    return max(_newest(connection, user), now())


def next_time(connection: sa.Connection, user: str = "") -> datetime:
    """Return a time for a new run or decision, which is after all those in `latest_time`."""
    newest, present = _newest(connection, user), now()
    # The step is random, so that runs that start together do not share a time and a page's cursor.
    return present if newest < present else newest + timedelta(microseconds=random.randint(1, 1000))


def _newest(connection: sa.Connection, user: str) -> datetime:
    values = {"limit": (now() + MAX_STEP).timestamp(), "who": user}
    [stored] = execute_raw(connection, _NEWEST, values).fetchall()
    return datetime.fromtimestamp(max(at or 0 for at in stored), UTC)
