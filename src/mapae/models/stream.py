"""Send one request, and fill a draft from the reply as it arrives."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from aiohttp import ClientResponse

from mapae.models.api import Api, Fault
from mapae.models.connection import BROKEN, Connection, cause
from mapae.models.draft import Draft
from mapae.models.overrun import OverrunDetector
from mapae.values import Json

_LONGEST_EVENT = 8_000_000  # bytes


async def stream(
    api: Api,
    client: Connection,
    body: bytes,
    draft: Draft,
    most: int,
    overrun: OverrunDetector | None,
) -> None:
    # llama-server drops the connection after a stream, which would fail the next request.
    last = api.server.kind == "llama.cpp"
    try:
        async with await client.send(api.url, body, last=last) as response:
            if response.status >= 300:
                async with asyncio.timeout(api.config.timeout):
                    said: Json = (await response.read()).decode(errors="replace")
                with suppress(ValueError):
                    said = json.loads(said)
                retry_after = response.headers.get("retry-after", "")
                raise Fault(response.status, said or response.reason, retry_after)
            async with aclosing(_events(client, response)) as events:
                async for data in events:
                    _take(api, data, draft)
                    if overrun and overrun.trim():
                        draft.cut_off = False
                        return
                    if draft.written > most and not draft.finished:
                        draft.cut_off = True
                        return
    except BROKEN as error:
        if not draft.finished:
            raise Fault(0, cause(error)) from None
    if not draft.finished:
        raise Fault(0, "its reply broke off")


async def _events(client: Connection, response: ClientResponse) -> AsyncGenerator[bytes, None]:
    """The JSON texts of server-sent events, of JSON lines, or of one unstreamed reply."""
    whole = response.headers.get("content-type", "").startswith(("application/json", "text/html"))
    pending = bytearray()
    while received := await client.receive(response):
        pending += received
        if len(pending) > _LONGEST_EVENT:
            raise Fault(413, "a reply of more than 8 MB in one piece")
        if b"\n" in received and not whole:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith((b"data:", b"{")):
                    yield bytes(line.removeprefix(b"data:").strip())
    if whole or pending.rstrip().endswith((b"}", b"[DONE]")):
        yield bytes(pending.removeprefix(b"data:").strip())


def _take(api: Api, data: bytes, draft: Draft) -> None:
    if data == b"[DONE]":
        draft.finished = True
    elif data:
        try:
            event = json.loads(data.decode(errors="replace"))
            if event.get("error"):
                raise Fault.in_stream(event)
            api.take(event, draft)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise Fault(502, "what it sent is not a model's reply; check `url`") from None
