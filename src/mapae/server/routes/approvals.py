"""Routes for decisions. Each returns `run` and `after`, from which to follow the run."""

from typing import Annotated

from fastapi import Query
from pydantic import BeforeValidator, ConfigDict, Field, StrictBool

from mapae.config.users import Deputy
from mapae.journal.indexes.inbox import View
from mapae.server.auth.dependencies import CurrentService, api_router
from mapae.server.json_bodies import StrictBody
from mapae.values import JsonObject, row_numbers

router = api_router("Decisions")


class ApproveBody(StrictBody):
    digest: str = Field("", description="The card's digest. A changed call is then refused.")
    without: Annotated[list[int], BeforeValidator(row_numbers)] = Field(
        [],
        max_length=10_000,
        fail_fast=True,
        description="Rows to strike out of a batch, also as text: `2,5-7`.",
    )


class DenyBody(StrictBody):
    reason: str = Field("", max_length=10_000, description="The reason, which the model sees.")


class ResolveBody(DenyBody):
    done: StrictBool = Field(description="Whether the change was carried out.")


class SendBackBody(StrictBody):
    comment: str = Field(description="What the requester should explain.")


class ReasonBody(StrictBody):
    reason: str = Field(description="Why the call is needed. Approvers see it on the card.")


class DeputyBody(Deputy):
    model_config = ConfigDict(defer_build=False)


class ReplyBody(StrictBody):
    text: str = Field(min_length=1)


@router.get("/v1/approvals")
async def approvals(
    service: CurrentService,
    search: Annotated[str, Query(description="A value or words on the card.")] = "",
    view: View = "open",
    tool: str = "",
    requester: str = "",
    newest_first: bool = False,
    after: Annotated[str, Query(description="The previous page's `next`, or last call.")] = "",
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> JsonObject:
    """List the pending approvals and unknown outcomes that you requested or may decide."""
    found = await service.approvals(
        search=search,
        view=view,
        tool=tool,
        requester=requester,
        newest_first=newest_first,
        after=after,
        limit=limit + 1,
        offset=offset,
    )
    return {
        "approvals": [pending.to_json() for pending in found[:limit]],
        "next": found[limit - 1].call if len(found) > limit else None,
    }


@router.get("/v1/late-successes")
async def late_successes(service: CurrentService) -> JsonObject:
    """List changes you requested or resolved that succeeded after being resolved as not done."""
    return {"late_successes": [late.to_json() for late in await service.late_successes()]}


@router.post("/v1/calls/{call}/acknowledge")
async def acknowledge(service: CurrentService, call: str) -> JsonObject:
    """Acknowledge a late success, which removes it from your list."""
    await service.acknowledge(call)
    return {"call": call}


@router.post("/v1/calls/{call}/approve")
async def approve(
    service: CurrentService, call: str, body: ApproveBody | None = None
) -> JsonObject:
    """Approve a call, or confirm one of your own."""
    body = body or ApproveBody()
    return (await service.approve(call, body.digest, body.without))._asdict()


@router.post("/v1/calls/{call}/deny")
async def deny(service: CurrentService, call: str, body: DenyBody | None = None) -> JsonObject:
    """Deny a call, or withdraw one of your own."""
    return (await service.deny(call, body.reason if body else ""))._asdict()


@router.post("/v1/calls/{call}/send-back")
async def send_back(service: CurrentService, call: str, body: SendBackBody) -> JsonObject:
    """Return a request to its requester with a comment."""
    return (await service.send_back(call, body.comment))._asdict()


@router.post("/v1/calls/{call}/reason")
async def add_reason(service: CurrentService, call: str, body: ReasonBody) -> JsonObject:
    """Add a reason to your own request. One that was sent back starts again."""
    return (await service.add_reason(call, body.reason))._asdict()


@router.post("/v1/calls/{call}/resolve")
async def resolve(service: CurrentService, call: str, body: ResolveBody) -> JsonObject:
    """Resolve an unknown outcome. This executes nothing."""
    return (await service.resolve(call, done=body.done, reason=body.reason))._asdict()


@router.post("/v1/calls/{call}/reply")
async def reply(service: CurrentService, call: str, body: ReplyBody) -> JsonObject:
    """Answer a question that your run asked."""
    return (await service.reply(call, body.text))._asdict()


@router.get("/v1/deputy")
async def deputy(service: CurrentService) -> JsonObject:
    """Get your deputy, and the people whose deputy you are."""
    own, absent = await service.deputies()
    return {"deputy": own, "deputy_for": absent}


@router.put("/v1/deputy")
async def set_deputy(service: CurrentService, body: DeputyBody) -> JsonObject:
    """Let someone sign for you between two dates."""
    await service.set_deputy(body)
    return await deputy(service)


@router.delete("/v1/deputy")
async def remove_deputy(service: CurrentService) -> JsonObject:
    """Remove the deputy that you set."""
    await service.set_deputy(None)
    return await deputy(service)
