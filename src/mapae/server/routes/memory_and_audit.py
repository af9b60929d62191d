"""Routes for a user's memory, for revealing masked values, and for the audit trail."""

from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime, Field

from mapae import audit
from mapae.server.auth.dependencies import CurrentService, api_router
from mapae.server.json_bodies import StrictBody
from mapae.values import JsonObject

router = api_router("Memory and audit")

ExactValue = Annotated[str, Query(description="The exact value of an argument, or a reference.")]


class TopicBody(StrictBody):
    """The topic goes in the body, because proxies log URLs."""

    topic: str


class CorrectionBody(TopicBody):
    value: str


class RevealBody(StrictBody):
    reason: str = Field("", max_length=10_000, description="Required. It is recorded.")
    value: str = Field("", description="Reveal only this masked value.")


@router.get("/v1/memory")
async def memory(service: CurrentService) -> JsonObject:
    """List what is remembered about you, newest first."""
    return await memory_of(service, service.user.id)


@router.get("/v1/users/{user}/memory")
async def memory_of(service: CurrentService, user: str) -> JsonObject:
    """List a user's memory. Auditors get it with personal data removed."""
    return {"memory": [entry.model_dump(mode="json") for entry in await service.memory(user)]}


@router.post("/v1/memory/correct")
async def correct(service: CurrentService, body: CorrectionBody) -> JsonObject:
    """Correct a value. The model trusts it, so this requires a credential that can decide."""
    return (await service.correct_memory(body.topic, body.value)).model_dump(mode="json")


@router.post("/v1/memory/forget")
async def forget(service: CurrentService, body: TopicBody) -> JsonObject:
    """Forget a topic."""
    return {"forgotten": (await service.forget(body.topic)).topic}


@router.post("/v1/runs/{run}/reveal")
async def reveal(service: CurrentService, run: str, body: RevealBody) -> JsonObject:
    """Reveal a run's personal data. This requires one of `privacy.reveal_roles`."""
    return {
        "values": [one.model_dump() for one in await service.reveal(run, body.reason, body.value)]
    }


@router.get("/v1/audit")
async def search(
    service: CurrentService,
    user: str = "",
    tool: str = "",
    run: str = "",
    value: ExactValue = "",
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    before: Annotated[AwareDatetime | None, Query(description="Only runs started earlier.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> JsonObject:
    """Search the audit trail, newest run first. This requires the `auditor` role."""
    tenant = service.require("auditor")
    query = audit.Query(
        since=since, until=until, user=user, tool=tool, tenant=tenant, run=run, value=value.strip()
    )
    trails = await service.app_state.runtime.audit.search(query, limit=limit, before=before)
    return {"runs": [trail.to_json() for trail in trails]}


@router.get("/v1/audit/changes")
async def changes(
    service: CurrentService,
    value: ExactValue = "",
    user: str = "",
    tool: str = "",
    run: str = "",
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    after: Annotated[str, Query(description="The last `call` of the previous page.")] = "",
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> JsonObject:
    """List changes, newest first. This requires the `auditor` role."""
    tenant = service.require("auditor")
    query = audit.Query(
        since=since, until=until, user=user, tool=tool, tenant=tenant, run=run, value=value.strip()
    )
    found = await service.app_state.runtime.audit.changes(query, limit=limit, after=after)
    return {"changes": [change.to_json() for change in found]}


@router.get("/v1/audit/seals")
async def seals(service: CurrentService) -> JsonObject:
    """Get the last seal and the number of runs changed since. For auditors and admins."""
    service.require("auditor", "admin")
    return (await service.app_state.runtime.audit.seals()).to_json()
