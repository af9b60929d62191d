"""Queries on the `changes` index. It only finds calls: their events are authoritative."""

import json
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from mapae.journal import pauses
from mapae.journal.database import execute_raw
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


_COLUMNS = [changes.c[name] for name in Change.__annotations__]
_SIMILAR = sa.select(*_COLUMNS, changes.c.expires).where(
    changes.c.same == sa.bindparam("same"),
    sa.text(
        "(status IN ('running', 'unknown', 'pending')"
        " OR status IN ('ok', 'not_done', 'denied') AND (settled >= :since OR run = :run))"
    ),
)
_UNKNOWN = (
    sa.select(*_COLUMNS)
    .filter_by(status="unknown", tenant=sa.bindparam("tenant"), tool=sa.bindparam("tool"))
    .order_by(changes.c.at)
)
_COUNTED_OTHERWISE = (
    sa.select(*_COLUMNS)
    .where(
        changes.c.status.in_([sa.literal(status) for status in (*MAY_HAVE_RUN, "not_done")]),
        changes.c.at >= sa.bindparam("since"),
        changes.c.tool == sa.bindparam("tool"),
        ~sa.exists().where(
            cap_usage.c.call == changes.c.call, cap_usage.c.cap.like(sa.bindparam("prefix"))
        ),
    )
    .order_by(changes.c.at)
)


def similar(
    connection: sa.Connection, same: Collection[str], since: float, run: str
) -> list[Change]:
    """Return changes with these dedup keys that are open, recently closed, or in this run."""
    found = [
        (_change(row), expires)
        for key in same
        for *row, expires in execute_raw(
            connection, _SIMILAR, {"same": key, "since": since, "run": run}
        ).fetchall()
    ]
    kept = [
        change
        for change, expires in found
        if change.status != "pending" or expires > time.time() or _is_pending(connection, change)
    ]
    return sorted(kept, key=lambda change: (change.at, change.call))


def unknown(connection: sa.Connection, tenant: str, tool: str) -> list[Change]:
    rows = execute_raw(connection, _UNKNOWN, {"tenant": tenant, "tool": tool}).fetchall()
    return list(map(_change, rows))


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
    names = {"tool": tool, "since": since, "prefix": f"{definition}:%"}
    return list(map(_change, execute_raw(connection, _COUNTED_OTHERWISE, names).fetchall()))


def may_have_run(connection: sa.Connection, calls: Collection[str]) -> Iterator[str]:
    wanted = list(calls)
    for start in range(0, len(wanted), _MAX_PARAMETERS):
        condition = changes.c.call.in_(wanted[start : start + _MAX_PARAMETERS])
        yield from (c.call for c in _changes(connection, condition) if c.status in MAY_HAVE_RUN)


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


def _is_pending(connection: sa.Connection, change: Change) -> bool:
    return any(list(_changes(connection, (changes.c.call == change.call) & _pending(connection))))


def _changes(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> Generator[Change]:
    with connection.execute(sa.select(*_COLUMNS).where(condition).order_by(changes.c.at)) as rows:
        yield from map(_change, rows)


def _change(row: Sequence[Any]) -> Change:
    call, run, user, tenant, status, at, roles, same = row
    return Change(call, run, user, tenant, status, at, json.loads(roles), same)
