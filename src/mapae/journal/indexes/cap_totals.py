"""Adds up what has been spent against a cap, without reading a long total for every call.

Each intent raises a running sum for its cap's definition. A total cannot have grown by more than
that sum has since the total was last read, and that bound is enough for a call far from its cap.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal

import sqlalchemy as sa

from mapae.journal.database import execute_raw
from mapae.journal.indexes.projections import MAY_HAVE_RUN
from mapae.journal.tables import cap_usage, changes, settings

LONG_TOTAL = 50
"""A total of fewer calls is read every time."""
MAX_READINGS = 1000
MAX_AGE_SECONDS = 60

_EXACT = Context(prec=MAX_PREC)
_USAGE = (
    sa.select(cap_usage.c.call, cap_usage.c.amount, changes.c.status)
    .join(changes, changes.c.call == cap_usage.c.call)
    .where(cap_usage.c.cap == sa.bindparam("cap"), cap_usage.c.at >= sa.bindparam("since"))
)
_IS_NAMED = settings.c.name == sa.bindparam("sum", type_=sa.Text)
_SUM = sa.select(settings.c.value).where(_IS_NAMED)
_SET_SUM, _ADD_SUM = settings.update().where(_IS_NAMED), settings.insert()


@dataclass(frozen=True)
class _Reading:
    at: float
    since: float
    running_sum: Decimal
    total: Decimal
    """With the changes that are not done, since one may yet turn out to have succeeded."""


class CapTotals:
    def __init__(self) -> None:
        self._readings: dict[frozenset[str], _Reading] = {}

    def at_most(
        self, connection: sa.Connection, caps: frozenset[str], since: float
    ) -> Decimal | None:
        """Return an upper bound of `spent`, if these totals were read a short time ago."""
        last = self._readings.get(caps)
        if not last or since < last.since or time.monotonic() - last.at > MAX_AGE_SECONDS:
            return None
        added = _EXACT.subtract(_running_sum(connection, caps), last.running_sum)
        return last.total + added if added >= 0 else None  # less only after a restore

    def spent(
        self, connection: sa.Connection, caps: frozenset[str], since: float, excluding: str
    ) -> Decimal:
        """Sum the usage of these totals. Unknown outcomes count, since they may have happened."""
        # Read first, so that an intent made meanwhile is counted twice rather than never.
        running_sum = _running_sum(connection, caps)
        rows = [
            (call, Decimal(amount), status)
            for cap in caps
            for call, amount, status in execute_raw(
                connection, _USAGE, {"cap": cap, "since": since}
            ).fetchall()
        ]
        if len(rows) >= LONG_TOTAL:
            if len(self._readings) >= MAX_READINGS:
                self._readings.clear()
            total = sum((amount for _, amount, _ in rows), Decimal(0))
            self._readings[caps] = _Reading(time.monotonic(), since, running_sum, total)
        counted = (a for call, a, status in rows if status in MAY_HAVE_RUN and call != excluding)
        return sum(counted, Decimal(0))


def add_usage(connection: sa.Connection, amounts: Mapping[str, str]) -> None:
    """Raise the running sums by an intent's amounts, inside its serial transaction."""
    for cap, amount in amounts.items():
        name = _sum_name(cap)
        value = str(_EXACT.add(_running_sum(connection, [cap]), Decimal(amount)))
        if not execute_raw(connection, _SET_SUM, {"sum": name, "value": value}).rowcount:
            execute_raw(connection, _ADD_SUM, {"name": name, "value": value})


def _running_sum(connection: sa.Connection, caps: Collection[str]) -> Decimal:
    total = Decimal(0)
    for name in set(map(_sum_name, caps)):
        for (value,) in execute_raw(connection, _SUM, {"sum": name}).fetchall():
            total = _EXACT.add(total, Decimal(value))
    return total


def _sum_name(cap: str) -> str:
    definition, _, _ = cap.partition(":")
    return f"cap sum:{definition}"
