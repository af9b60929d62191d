"""What is kept: a user's memory, masked values, and the audit trail."""

from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime, Field

from mapae import audit
from mapae.server.entry import SignedIn, api_router
from mapae.server.routes.calls import Body
from mapae.values import JsonObject

router = api_router("Memory and audit")


class Topic(Body):
    """In the body, since a proxy logs the address."""

    topic: str


class Correction(Topic):
    value: str


class Reveal(Body):
    reason: str = Field("", max_length=10_000, description="Required, and put on record.")
    value: str = Field("", description="Only this one, as it is shown.")


@router.get("/v1/memory")
async def memory(desk: SignedIn) -> JsonObject:
    """What is remembered about you, the newest first."""
    return await memory_of(desk, desk.user.id)


@router.get("/v1/users/{user}/memory")
async def memory_of(desk: SignedIn, user: str) -> JsonObject:
    """For auditors, who get it without its personal data."""
    return {"memory": [entry.model_dump(mode="json") for entry in await desk.memory(user)]}


@router.post("/v1/memory/correct")
async def correct(desk: SignedIn, body: Correction) -> JsonObject:
    """Put a value right. The model trusts it, so it takes a credential that can decide."""
    return (await desk.correct_memory(body.topic, body.value)).model_dump(mode="json")


@router.post("/v1/memory/forget")
async def forget(desk: SignedIn, body: Topic) -> JsonObject:
    """Forget a topic."""
    return {"forgotten": (await desk.forget(body.topic)).topic}


@router.post("/v1/runs/{run}/reveal")
async def reveal(desk: SignedIn, run: str, body: Reveal) -> JsonObject:
    """A run's personal data in full. It takes one of `privacy.reveal_roles`."""
    return {"values": [one.model_dump() for one in await desk.reveal(run, body.reason, body.value)]}


@router.get("/v1/audit")
async def search(
    desk: SignedIn,
    user: str = "",
    tool: str = "",
    run: str = "",
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    before: Annotated[AwareDatetime | None, Query(description="For the next page.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> JsonObject:
    """For auditors: the facts of whole runs, the newest first."""
    tenant = desk.require("auditor")
    query = audit.Query(since=since, until=until, user=user, tool=tool, tenant=tenant, run=run)
    trails = await desk.site.runtime.audit.search(query, limit=limit, before=before)
    return {"runs": [trail.to_json() for trail in trails]}


@router.get("/v1/audit/seals")
async def seals(desk: SignedIn) -> JsonObject:
    """For auditors and administrators: the last seal, and how many runs changed since."""
    desk.require("auditor", "admin")
    return (await desk.site.runtime.audit.seals()).to_json()
