"""Routes that start, read, stream and cancel runs, and read or delete conversations."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, ConfigDict, Field

from mapae.journal.events import Answer, Delta, Event, RunStarted
from mapae.knowledge.attachments.files import MAX_FILES
from mapae.runtime import Cursor, Outcome
from mapae.server.auth.dependencies import CurrentService, api_router
from mapae.server.json_bodies import StrictBody
from mapae.server.responses import STREAM_HEADERS, JsonResponse, encode_json, to_api_error
from mapae.server.service import UserService
from mapae.threads import offload
from mapae.values import JsonObject

NDJSON = "application/x-ndjson"

EVENT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": 'One event a line, or {"results": [events]}, until the run ends or waits.',
        "content": {NDJSON: {}},
    }
}

IdempotencyKey = Annotated[
    str, Header(max_length=255, description="A repeated key returns the same run.")
]


async def events_response(service: UserService, cursor: Cursor, stream: bool) -> Response:
    """Respond with a run's events: streamed as NDJSON, or as one object when it ends or waits."""
    headers = {"X-Mapae-Run": cursor.run}
    if stream:
        lines = _ndjson_lines(cursor, await service.follow(*cursor))
        return StreamingResponse(lines, media_type=NDJSON, headers=headers | STREAM_HEADERS)
    events = [e for e in (await service.wait(cursor.run)).events if e.seq > cursor.after]
    return await offload(
        events, lambda: JsonResponse({"results": [e.to_json() for e in events]}, 200, headers)
    )


async def _ndjson_lines(
    cursor: Cursor, events: AsyncIterator[Event | Delta]
) -> AsyncIterator[bytes]:
    after = cursor.after
    try:
        async for event in events:
            after = getattr(event, "seq", after)
            yield await offload(event, _ndjson_line, event)
    except Exception as error:
        # An `error` event would mean that the run has ended.
        last = {"type": "interrupted", "run": cursor.run, "after": after}
        yield encode_json(last | {"message": to_api_error(error).message}) + b"\n"


def _ndjson_line(event: Event | Delta) -> bytes:
    return encode_json(event.to_json()) + b"\n"


agent_router = api_router("Agent")


class ChatBody(StrictBody):
    # Unknown fields are refused: a misspelt `tools` would otherwise mean "all tools".
    model_config = ConfigDict(json_schema_extra={"examples": [{"message": "2^10?"}]})

    message: str
    tools: Annotated[list[str], Field(fail_fast=True)] | None = Field(
        None, description="Restricts the agent to these tools."
    )
    files: list[str] = Field(
        [], max_length=MAX_FILES, fail_fast=True, description="Ids from `POST /v1/files`."
    )
    stream: bool = True
    agent_type: Literal["react", "plan_execute"] | None = Field(
        None, description="Replaces the agent's own pattern."
    )
    agent: str | None = None
    conversation: str | None = Field(None, description="The conversation to continue or create.")


@agent_router.post("/v1/agent/chat", responses=EVENT_RESPONSES)
async def chat(
    service: CurrentService, body: ChatBody, idempotency_key: IdempotencyKey = ""
) -> Response:
    """Start a run. It continues even if the connection is lost."""
    cursor = await service.start(
        body.message,
        agent=body.agent,
        conversation=body.conversation,
        tools=body.tools,
        files=[await service.uploaded(id) for id in dict.fromkeys(body.files)],
        pattern=body.agent_type or "",
        key=idempotency_key,
    )
    return await events_response(service, cursor, body.stream)


@agent_router.get("/v1/agent/tools")
async def tools(service: CurrentService, agent: str | None = None) -> JsonObject:
    """List the tools that you may call, in OpenAI's format."""
    specs = [tool.spec.model_dump() for tool in await service.tools(agent)]
    return {"tools": [{"type": "function", "function": spec} for spec in specs]}


router = api_router("Runs")


@router.get("/v1/runs")
async def runs(
    service: CurrentService,
    status: Literal["running", "waiting", "answered", "stopped"] | None = None,
    conversation: str | None = None,
    agent: str | None = None,
    user: str | None = None,
    search: Annotated[str, Query(description="An id, a value of a change, or a reference.")] = "",
    before: Annotated[AwareDatetime | None, Query(description="Only runs started earlier.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> JsonObject:
    """List your runs, newest first. Auditors get all the runs that they cover."""
    rows = await service.runs(
        status=status,
        conversation=conversation,
        agent=agent,
        user=user,
        search=search,
        before=before,
        limit=limit,
    )
    return {"runs": [row.to_json() for row in rows]}


@router.get("/v1/runs/{run}")
async def run(service: CurrentService, run: str) -> JsonObject:
    """Get a run's current state."""
    return summary(await service.outcome(run))


@router.get("/v1/runs/{run}/events", responses=EVENT_RESPONSES)
async def events(
    service: CurrentService,
    run: str,
    after: Annotated[int, Query(ge=0, description="The last `seq` that you have.")] = 0,
    stream: bool = True,
) -> Response:
    """Stream a run's events, optionally resuming after a `seq`."""
    return await events_response(service, Cursor(run, after), stream)


@router.get("/v1/runs/{run}/model")
async def model_view(service: CurrentService, run: str) -> JsonObject:
    """Get the exact requests sent to the model, and its replies."""
    return {"exchanges": [one.model_dump(mode="json") for one in await service.model_view(run)]}


@router.post("/v1/runs/{run}/cancel")
async def cancel(service: CurrentService, run: str) -> JsonObject:
    """Cancel your own run. Follow it from `after` to see its receipts."""
    return (await service.cancel(run))._asdict()


@router.get("/v1/conversations/{conversation}")
async def conversation(service: CurrentService, conversation: str) -> JsonObject:
    """List a conversation's runs, oldest first."""
    rows = await service.conversation(conversation)
    return {"conversation": conversation, "runs": [row.to_json() for row in rows]}


@router.delete("/v1/conversations/{conversation}")
async def delete_conversation(service: CurrentService, conversation: str) -> JsonObject:
    """Erase a conversation's text and cancel its waiting runs. The audit facts are kept."""
    return (await service.delete_conversation(conversation)).to_json()


def summary(outcome: Outcome) -> JsonObject:
    started = outcome.events[0]
    assert isinstance(started, RunStarted)
    return {
        **started.model_dump(include={"run", "conversation", "user", "agent", "message"}),
        "status": outcome.status,
        "content": outcome.content,
        "unsupported": outcome.ending.unsupported if isinstance(outcome.ending, Answer) else [],
        "files": [file.to_json() for file in outcome.files],
        "receipts": [receipt.model_dump() for receipt in outcome.receipts],
        "waiting": [wait.to_json() for wait in outcome.waiting],
        "ending": outcome.ending and outcome.ending.to_json(),
        "seq": outcome.events[-1].seq,
    }
