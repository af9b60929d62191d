"""Stores whether changes are paused, and past pauses, which postpone the expiry of approvals."""

import json
import time
from datetime import datetime, timedelta

import sqlalchemy as sa

from mapae.journal.database import execute_raw
from mapae.journal.tables import settings

MAX_PAUSES_KEPT = 50
IS_PAUSED = sa.exists().where(settings.c.name == "paused")

_SETTING = sa.select(settings.c.value).where(settings.c.name == sa.bindparam("name"))

Span = tuple[float, float]


def is_paused(connection: sa.Connection) -> bool:
    return bool(execute_raw(connection, _SETTING, {"name": "paused"}).fetchall())


def set_paused(connection: sa.Connection, by: str | None) -> None:
    """Start a pause in the name of `by`, or end it if `by` is None."""
    stored, now = _stored(connection), time.time()
    if stored and stored[-1][1] is None:
        stored[-1][1] = now if by is None else None
    elif by is not None:
        stored.append([now, None])
    connection.execute(settings.delete().where(settings.c.name.in_(("paused", "pauses"))))
    rows = {"pauses": json.dumps(stored[-MAX_PAUSES_KEPT:])} | (
        {} if by is None else {"paused": by}
    )
    connection.execute(settings.insert(), [{"name": n, "value": v} for n, v in rows.items()])


def spans(connection: sa.Connection) -> list[Span]:
    """Return each pause's start and end. An ongoing pause ends now."""
    return [(start or 0, end or time.time()) for start, end in _stored(connection)]


def extended(expires: datetime, asked: datetime, pauses: list[Span]) -> datetime:
    """Postpone an expiry by the time paused. A pause after the expiry does not revive it."""
    for start, end in pauses:
        if start < expires.timestamp():
            expires += timedelta(seconds=max(0, end - max(start, asked.timestamp())))
    return expires


def _stored(connection: sa.Connection) -> list[list[float | None]]:
    found = execute_raw(connection, _SETTING, {"name": "pauses"}).fetchall()
    return list(json.loads(found[0][0])) if found else []
