"""Adds up the tokens and cost of model calls. It reads only indexes and facts."""

import json
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

import sqlalchemy as sa

from mapae.journal.indexes.projections import USAGE_COLUMNS, hour_of
from mapae.journal.tables import events, runs
from mapae.messages import Usage

Scope = Mapping[str, str]
"""A filter on `tenant`, `user`, both or neither."""

_SUMS = [sa.func.coalesce(sa.func.sum(runs.c[name]), 0).label(name) for name in USAGE_COLUMNS]


def by_user(
    connection: sa.Connection, scope: Scope, since: float, until: float | None = None
) -> dict[tuple[str, str], Usage]:
    """Return what each tenant and user consumed. A model call counts at the time of its reply."""
    active, inside = _active_since(scope, hour_of(since)), runs.c.started >= since
    if until is not None:
        active, inside = active & (runs.c.started < until), inside & (runs.c.updated < until)
    who = (runs.c.tenant, runs.c.user)
    totals: dict[tuple[str, str], Usage] = defaultdict(Usage)
    for row in connection.execute(sa.select(*who, *_SUMS).where(active, inside).group_by(*who)):
        totals[row.tenant, row.user] += _usage(row)
    # Only a part of a run that crosses the period's edge counts.
    replies = sa.select(*who, events.c.facts).join_from(runs, events, events.c.run == runs.c.id)
    is_reply = events.c.facts.contains('"type":"model_reply"')
    for row in connection.execute(replies.where(active, ~inside, is_reply)):
        facts = json.loads(row.facts)
        at = datetime.fromisoformat(facts["at"]).timestamp()
        if facts["type"] == "model_reply" and since <= at and (until is None or at < until):
            totals[row.tenant, row.user] += Usage(**facts["usage"])
    return dict(totals)


def of_active_runs(connection: sa.Connection, scope: Scope, hour: int) -> Usage:
    """Return the whole usage of the runs that called a model in that hour or later."""
    return _usage(connection.execute(sa.select(*_SUMS).where(_active_since(scope, hour))).one())


def _active_since(scope: Scope, hour: int) -> sa.ColumnElement[bool]:
    return sa.and_(runs.c.usage_hour >= hour, *(runs.c[key] == scope[key] for key in scope))


def _usage(row: sa.Row[*tuple[object, ...]]) -> Usage:
    return Usage(**{name: getattr(row, name) for name in USAGE_COLUMNS})
