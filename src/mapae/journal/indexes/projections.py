"""Computes the index columns for each event, from facts only, so an audit can recompute them."""

import json

from mapae.journal import events as ev
from mapae.messages import Usage
from mapae.values import JsonObject

MAY_HAVE_RUN = ("running", "unknown", "ok")
USAGE_COLUMNS = ("model_calls", "input_tokens", "output_tokens", "cost")


def run_columns(event: ev.Event, ended: bool) -> JsonObject:
    """`ended` is whether the run had ended before this event."""
    at = event.at.timestamp()
    columns: JsonObject = {"updated": at}
    match event:
        case _ if ended:
            return columns
        case ev.RunStarted():
            names = ("conversation", "user", "tenant", "agent")
            columns |= {name: getattr(event, name) for name in names} | {"started": at}
        case ev.Waiting():
            until = event.until.timestamp() if event.until else None
            return columns | {"status": "waiting", "reason": event.reason, "wake_at": until}
        case ev.Answer():
            return columns | {"status": "answered", "reason": "", "wake_at": None}
        case ev.Error():
            return columns | {"status": "stopped", "reason": event.stop_reason, "wake_at": None}
        case _ if not event.RESUMES:
            return columns
    # A run stays due while it works, so one that loses its owner is picked up.
    return columns | {"status": "running", "reason": "", "wake_at": at}


def usage_columns(total: Usage, reply: ev.ModelReplied) -> JsonObject:
    """`total` is the run's usage up to and including the reply."""
    columns = {name: getattr(total, name) for name in USAGE_COLUMNS}
    return columns | {"usage_hour": hour_of(reply.at.timestamp())}


def hour_of(timestamp: float) -> int:
    return int(timestamp // 3600)


def change_columns(event: ev.Event) -> JsonObject:
    """Return a whole row for an approval request or intent, or an update for a result."""
    if isinstance(event, ev.ToolResult):
        not_done = event.status == "failed" and event.stage == "person"
        return {"status": "not_done" if not_done else event.status, "settled": event.at.timestamp()}
    if not isinstance(event, ev.ApprovalNeeded | ev.Intent):
        return {}
    row = {
        name: getattr(event, name) for name in ("run", "tool", "user", "tenant", "same", "needs")
    }
    row |= {"at": event.at.timestamp(), "roles": json.dumps(event.roles), "settled": None}
    if isinstance(event, ev.Intent):
        return row | {"status": "running", "expires": None}
    return row | {"status": "pending", "expires": event.expires.timestamp()}


def cap_rows(event: ev.Intent) -> list[JsonObject]:
    """Return the rows of `cap_usage` for a call. They replace those of an earlier intent."""
    place = {"call": event.call, "run": event.run, "at": event.at.timestamp()}
    return [place | {"cap": cap, "amount": amount} for cap, amount in event.cap_usage.items()]
