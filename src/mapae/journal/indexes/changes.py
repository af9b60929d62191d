"""Queries on the `changes` index. It only finds calls: their events are authoritative."""

import json
import time
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass
from decimal import Decimal

import sqlalchemy as sa

from mapae.journal import pauses
from mapae.journal.indexes.projections import MAY_HAVE_RUN
from mapae.journal.tables import cap_usage, changes, runs

_MAX_PARAMETERS = 5000
_MAX_SECONDS_IN_FLIGHT = 2 * 3600
"""Includes resends. This bound lets a query use the index on `at`."""


@dataclass(frozen=True)
class Change:
    call: str
    run: str
    user: str
    tenant: str
    status: str
    at: float
    roles: list[str]
    same: str


def similar(
    connection: sa.Connection, same: Collection[str], since: float, run: str
) -> list[Change]:
    """Return changes with these dedup keys that are open, recently closed, or in this run."""
    closed = changes.c.status.in_(("ok", "not_done", "denied")) & (
        (changes.c.settled >= since) | (changes.c.run == run)
    )
    is_open = changes.c.status.in_(("running", "unknown")) | _pending(connection)
    return list(_changes(connection, changes.c.same.in_(same) & (is_open | closed)))


def unknown(connection: sa.Connection, tenant: str, tool: str) -> list[Change]:
    condition = (changes.c.status == "unknown") & (changes.c.tenant == tenant)
    return list(_changes(connection, condition & (changes.c.tool == tool)))


def by_other_runs(connection: sa.Connection, tenant: str, run: str, since: float) -> list[Change]:
    """Return other runs' changes that may have taken effect since that time."""
    others = changes.c.status.in_(MAY_HAVE_RUN) & (changes.c.tenant == tenant)
    is_recent = (changes.c.settled >= since) | changes.c.settled.is_(None)
    is_recent &= changes.c.at >= since - _MAX_SECONDS_IN_FLIGHT
    return list(_changes(connection, others & (changes.c.run != run) & is_recent))


def in_conversation(connection: sa.Connection, conversation: str, tool: str) -> list[Change]:
    """Return a tool's changes in a conversation that may have run."""
    its_runs = sa.select(runs.c.id).where(runs.c.conversation == conversation)
    found = _changes(connection, changes.c.run.in_(its_runs) & (changes.c.tool == tool))
    return [change for change in found if change.status in MAY_HAVE_RUN]


def counted_otherwise(
    connection: sa.Connection, tool: str, definition: str, since: float
) -> list[Change]:
    """Return a tool's recent changes that were sent under no cap or a different one."""
    sent = changes.c.status.in_((*MAY_HAVE_RUN, "not_done")) & (changes.c.at >= since)
    is_counted = sa.exists().where(
        cap_usage.c.call == changes.c.call, cap_usage.c.cap.startswith(f"{definition}:")
    )
    return list(_changes(connection, sent & (changes.c.tool == tool) & ~is_counted))


def may_have_run(connection: sa.Connection, calls: Collection[str]) -> Iterator[str]:
    wanted = list(calls)
    for start in range(0, len(wanted), _MAX_PARAMETERS):
        condition = changes.c.call.in_(wanted[start : start + _MAX_PARAMETERS])
        yield from (c.call for c in _changes(connection, condition) if c.status in MAY_HAVE_RUN)


def spent(
    connection: sa.Connection, caps: Collection[str], since: float, excluding: str
) -> Decimal:
    """Sum the usage of these totals. Unknown outcomes count, since they may have happened."""
    query = (
        sa.select(cap_usage.c.amount)
        .join(changes, changes.c.call == cap_usage.c.call)
        .where(
            cap_usage.c.cap.in_(caps),
            cap_usage.c.at >= since,
            changes.c.status.in_(MAY_HAVE_RUN),
            changes.c.call != excluding,
        )
    )
    return sum(map(Decimal, connection.scalars(query)), Decimal(0))


def undecided(connection: sa.Connection, tenant: str | None) -> Generator[Change]:
    """Yield the changes that wait for an approval or a resolution, oldest first."""
    return _changes(connection, is_undecided(connection, tenant))


def oldest_pending(connection: sa.Connection) -> float | None:
    query = sa.select(changes.c.at).where(_pending(connection)).order_by(changes.c.at)
    at: float | None = connection.scalar(query.limit(1))
    return at


def is_undecided(connection: sa.Connection, tenant: str | None = None) -> sa.ColumnElement[bool]:
    waits = _pending(connection) | (changes.c.status == "unknown")
    return waits if tenant is None else waits & (changes.c.tenant == tenant)


def _pending(connection: sa.Connection) -> sa.ColumnElement[bool]:
    """Match unexpired requests. Time under a pause does not count toward expiry."""
    at, expires = changes.c.at, changes.c.expires + 0
    for start, end in pauses.spans(connection):
        expires += sa.case((at < start, end - start), (at < end, end - at), else_=0)
    return (changes.c.status == "pending") & (expires > time.time())


def _changes(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> Generator[Change]:
    query = sa.select(*(changes.c[name] for name in Change.__annotations__))
    with connection.execute(query.where(condition).order_by(changes.c.at)) as rows:
        for row in rows:
            yield Change(**{**row._mapping, "roles": json.loads(row.roles)})
