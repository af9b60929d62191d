"""What is kept: a user's memory, masked values, and the audit trail."""

from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime, Field

from mapae import audit
from mapae.server.auth.dependencies import CurrentService, api_router
from mapae.server.routes.approvals import StrictBody
from mapae.values import JsonObject

router = api_router("Memory and audit")


class TopicBody(StrictBody):
    """In the body, since a proxy logs the address."""

    topic: str


class CorrectionBody(TopicBody):
    value: str


class RevealBody(StrictBody):
    reason: str = Field("", max_length=10_000, description="Required, and put on record.")
    value: str = Field("", description="Only this one, as it is shown.")


@router.get("/v1/memory")
async def memory(service: CurrentService) -> JsonObject:
    """What is remembered about you, the newest first."""
    return await memory_of(service, service.user.id)


@router.get("/v1/users/{user}/memory")
async def memory_of(service: CurrentService, user: str) -> JsonObject:
    """For auditors, who get it without its personal data."""
    return {"memory": [entry.model_dump(mode="json") for entry in await service.memory(user)]}


@router.post("/v1/memory/correct")
async def correct(service: CurrentService, body: CorrectionBody) -> JsonObject:
    """Put a value right. The model trusts it, so it takes a credential that can decide."""
    return (await service.correct_memory(body.topic, body.value)).model_dump(mode="json")


@router.post("/v1/memory/forget")
async def forget(service: CurrentService, body: TopicBody) -> JsonObject:
    """Forget a topic."""
    return {"forgotten": (await service.forget(body.topic)).topic}


@router.post("/v1/runs/{run}/reveal")
async def reveal(service: CurrentService, run: str, body: RevealBody) -> JsonObject:
    """A run's personal data in full. It takes one of `privacy.reveal_roles`."""
    return {
        "values": [one.model_dump() for one in await service.reveal(run, body.reason, body.value)]
    }


@router.get("/v1/audit")
async def search(
    service: CurrentService,
    user: str = "",
    tool: str = "",
    run: str = "",
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    before: Annotated[AwareDatetime | None, Query(description="For the next page.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> JsonObject:
    """For auditors: the facts of whole runs, the newest first."""
    tenant = service.require("auditor")
    query = audit.Query(since=since, until=until, user=user, tool=tool, tenant=tenant, run=run)
    trails = await service.app_state.runtime.audit.search(query, limit=limit, before=before)
    return {"runs": [trail.to_json() for trail in trails]}


@router.get("/v1/audit/seals")
async def seals(service: CurrentService) -> JsonObject:
    """For auditors and administrators: the last seal, and how many runs changed since."""
    service.require("auditor", "admin")
    return (await service.app_state.runtime.audit.seals()).to_json()
