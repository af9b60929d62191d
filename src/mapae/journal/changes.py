"""Questions to the index of changes. They find calls; the calls' own events decide."""

import json
import time
from collections.abc import Generator
from dataclasses import dataclass
from decimal import Decimal

import sqlalchemy as sa

from mapae.journal.index import MAY_HAVE_RUN
from mapae.journal.tables import changes


@dataclass(frozen=True)
class Change:
    call: str
    run: str
    user: str
    tenant: str
    status: str
    at: float
    roles: list[str]


def alike(connection: sa.Connection, same: str, since: float, run: str) -> list[Change]:
    """Changes that are open, or that ran, were denied or given up on, since then or in this run."""
    closed = changes.c.status.in_(("ok", "not_done", "denied")) & (
        (changes.c.settled >= since) | (changes.c.run == run)
    )
    is_open = changes.c.status.in_(("running", "unknown")) | _pending()
    return list(_changes(connection, (changes.c.same == same) & (is_open | closed)))


def spent(connection: sa.Connection, cap: str, since: float, but: str) -> Decimal:
    """An unknown outcome counts, since it may have happened."""
    query = sa.select(changes.c.amount).where(
        changes.c.cap == cap,
        changes.c.at >= since,
        changes.c.status.in_(MAY_HAVE_RUN),
        changes.c.call != but,
    )
    return sum(map(Decimal, connection.scalars(query)), Decimal(0))


def undecided(connection: sa.Connection, tenant: str | None) -> Generator[Change]:
    """What waits for an approval or for someone to settle its outcome, the oldest first."""
    return _changes(connection, _undecided(tenant))


def count_undecided(connection: sa.Connection, tenant: str) -> list[tuple[str, list[str], int]]:
    """By requester, and by the roles that may decide."""
    terms = (changes.c.user, changes.c.roles)
    query = sa.select(*terms, sa.func.count()).where(_undecided(tenant)).group_by(*terms)
    return [(user, json.loads(roles), count) for user, roles, count in connection.execute(query)]


def _undecided(tenant: str | None) -> sa.ColumnElement[bool]:
    waits = _pending() | (changes.c.status == "unknown")
    return waits if tenant is None else waits & (changes.c.tenant == tenant)


def _pending() -> sa.ColumnElement[bool]:
    return (changes.c.status == "pending") & (changes.c.expires > time.time())


def _changes(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> Generator[Change]:
    query = sa.select(*(changes.c[name] for name in Change.__annotations__))
    with connection.execute(query.where(chosen).order_by(changes.c.at)) as rows:
        for row in rows:
            yield Change(
                row.call, row.run, row.user, row.tenant, row.status, row.at, json.loads(row.roles)
            )
