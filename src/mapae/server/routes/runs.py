"""Read runs and conversations, and stop a run."""

from typing import Annotated, Literal

from fastapi import Query, Response
from pydantic import AwareDatetime

from mapae.journal.events import Answer, RunStarted
from mapae.runtime import Cursor, Outcome
from mapae.server.entry import SignedIn, api_router
from mapae.server.routes.streams import EVENTS, events_reply
from mapae.values import JsonObject

router = api_router("Runs")


@router.get("/v1/runs")
async def runs(
    desk: SignedIn,
    status: Literal["running", "waiting", "answered", "stopped"] | None = None,
    conversation: str | None = None,
    agent: str | None = None,
    user: str | None = None,
    before: Annotated[AwareDatetime | None, Query(description="For the next page.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> JsonObject:
    """Your runs, the newest first. An auditor gets everyone's."""
    rows = await desk.runs(
        status=status, conversation=conversation, agent=agent, user=user, before=before, limit=limit
    )
    return {"runs": [row.to_json() for row in rows]}


@router.get("/v1/runs/{run}")
async def run(desk: SignedIn, run: str) -> JsonObject:
    """Where a run stands now."""
    return summary(await desk.outcome(run))


@router.get("/v1/runs/{run}/events", responses=EVENTS)
async def events(
    desk: SignedIn,
    run: str,
    after: Annotated[int, Query(ge=0, description="The last `seq` that you have.")] = 0,
    stream: bool = True,
) -> Response:
    """Follow a run, or pick it up again."""
    return await events_reply(desk, Cursor(run, after), stream)


@router.get("/v1/runs/{run}/model")
async def model_view(desk: SignedIn, run: str) -> JsonObject:
    """Exactly what the model was sent, and what it replied."""
    return {"exchanges": [one.model_dump(mode="json") for one in await desk.model_view(run)]}


@router.post("/v1/runs/{run}/cancel")
async def cancel(desk: SignedIn, run: str) -> JsonObject:
    """Stop a run of your own. Follow it from `after` to see its receipts."""
    return (await desk.cancel(run))._asdict()


@router.get("/v1/conversations/{conversation}")
async def conversation(desk: SignedIn, conversation: str) -> JsonObject:
    """Its runs, the oldest first."""
    rows = await desk.conversation(conversation)
    return {"conversation": conversation, "runs": [row.to_json() for row in rows]}


@router.delete("/v1/conversations/{conversation}")
async def delete_conversation(desk: SignedIn, conversation: str) -> JsonObject:
    """Destroy its text for good, and cancel what waits in it. The audit trail keeps the facts."""
    return (await desk.delete_conversation(conversation)).to_json()


def summary(outcome: Outcome) -> JsonObject:
    started = outcome.events[0]
    assert isinstance(started, RunStarted)
    return {
        **started.model_dump(include={"run", "conversation", "user", "agent", "message"}),
        "status": outcome.status,
        "content": outcome.content,
        "unsupported": outcome.ending.unsupported if isinstance(outcome.ending, Answer) else [],
        "receipts": [receipt.model_dump() for receipt in outcome.receipts],
        "waiting": [wait.to_json() for wait in outcome.waiting],
        "ending": outcome.ending and outcome.ending.to_json(),
        "seq": outcome.events[-1].seq,
    }
