"""A run's events as a reply: line by line as they happen, or all at once."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Header, Response
from fastapi.responses import StreamingResponse

from mapae.journal.events import Delta, Event
from mapae.runtime import Cursor
from mapae.server.desk import Desk
from mapae.server.failures import failure_of
from mapae.server.wire import STREAM_HEADERS, JsonReply, encoded

NDJSON = "application/x-ndjson"

EVENTS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": 'One event a line, or {"results": [events]}, until the run ends or waits.',
        "content": {NDJSON: {}},
    }
}

IdempotencyKey = Annotated[
    str, Header(max_length=255, description="A request that repeats it gets the same run.")
]


async def events_reply(desk: Desk, cursor: Cursor, stream: bool) -> Response:
    headers = {"X-Mapae-Run": cursor.run}
    if stream:
        lines = _lines(cursor, await desk.follow(*cursor))
        return StreamingResponse(lines, media_type=NDJSON, headers=headers | STREAM_HEADERS)
    events = (await desk.wait(cursor.run)).events
    return JsonReply(
        {"results": [e.to_json() for e in events if e.seq > cursor.after]}, 200, headers
    )


async def _lines(cursor: Cursor, events: AsyncIterator[Event | Delta]) -> AsyncIterator[bytes]:
    after = cursor.after
    try:
        async for event in events:
            after = getattr(event, "seq", after)
            yield encoded(event.to_json()) + b"\n"
    except Exception as error:
        # Not `error`, which would say that the run has ended.
        last = {"type": "interrupted", "run": cursor.run, "after": after}
        yield encoded(last | {"message": failure_of(error).message}) + b"\n"
