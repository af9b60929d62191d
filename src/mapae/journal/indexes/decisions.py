"""The `decisions` index: each person's latest decision on a call. Only the inbox reads it."""

from collections.abc import Iterable

import sqlalchemy as sa

from mapae.journal import events as ev
from mapae.journal.database import execute_raw
from mapae.journal.tables import decisions
from mapae.values import JsonObject

_OF_CALL = decisions.c.call == sa.bindparam("this", type_=sa.Text)
_CLOSE = decisions.update().where(_OF_CALL).values(is_open=sa.false())
_REMOVE = decisions.delete().where(_OF_CALL, decisions.c.user == sa.bindparam("by", type_=sa.Text))
_ADD = decisions.insert()


def index(connection: sa.Connection, event: ev.Event) -> None:
    if row := _row(event):
        execute_raw(connection, _REMOVE, {"this": row["call"], "by": row["user"]})
        execute_raw(connection, _ADD, row)
    elif call := _closed_call(event):
        execute_raw(connection, _CLOSE, {"this": call})


def expected_rows(events: Iterable[ev.Event]) -> list[JsonObject]:
    """Return the rows that `index` leaves after a run's events."""
    calls: dict[str, dict[str, JsonObject]] = {}
    for event in events:
        if row := _row(event):
            calls.setdefault(row["call"], {})[row["user"]] = row
        for closed in calls.get(_closed_call(event), {}).values():
            closed["is_open"] = False
    return [row for rows in calls.values() for row in rows.values()]


def _row(event: ev.Event) -> JsonObject | None:
    match event:
        case ev.Voted():
            verdict = "approved" if event.approve else "denied"
        case ev.Resolved():
            verdict = "done" if event.done else "not_done"
        case ev.Commented(sent_back=True):
            verdict = "sent_back"
        case _:
            return None
    row = {name: getattr(event, name) for name in ("call", "user", "run", "on_behalf_of")}
    return row | {"verdict": verdict, "at": event.at.timestamp(), "is_open": True}


def _closed_call(event: ev.Event) -> str:
    """Return the call whose earlier decisions stop counting with this event, if there is one."""
    match event:
        case ev.ApprovalNeeded(continues=False) | ev.Intent():
            return event.call
        case ev.ToolResult() if event.status != "unknown":
            return event.call
    return ""
