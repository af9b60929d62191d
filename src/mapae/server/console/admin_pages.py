"""The console's overview, tools, policy and audit pages."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, time, tzinfo
from statistics import median
from tempfile import TemporaryFile
from typing import IO, Annotated, BinaryIO, Literal, cast, get_args

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field

from mapae import audit
from mapae.config.contract import Risk
from mapae.errors import Cause, Refused
from mapae.server.auth import permissions
from mapae.server.auth.dependencies import CurrentService
from mapae.server.console.templating import page, render
from mapae.server.console.user_pages import PAGE_SIZE
from mapae.values import JsonObject

router = APIRouter()

ADMIN_ROLES = ("auditor", "admin")
OVERVIEW_DAYS = 14
WAIT_BANDS = (60, 600, 3600, 4 * 3600)

Day = Annotated[
    Annotated[date, Field(ge=date(2000, 1, 1), le=date(2999, 1, 1))] | None,
    BeforeValidator(lambda given: given or None),
]


class AuditSearchForm(BaseModel):
    view: Literal["changes", "events"] = "changes"
    value: str = ""
    user: str = ""
    tool: str = ""
    run: str = ""
    since: Day = None
    until: Day = None
    before: AwareDatetime | None = None
    after: str = ""
    format: Literal["csv", "jsonl"] = "csv"

    def query(self, tenant: str | None, zone: tzinfo | None) -> audit.Query:
        """Build the query. `since` and `until` are inclusive days in the given time zone."""
        return audit.Query(
            since=self.since and datetime.combine(self.since, time.min, zone).astimezone(zone),
            until=self.until and datetime.combine(self.until, time.max, zone).astimezone(zone),
            value=self.value.strip(),
            user=self.user.strip(),
            tool=self.tool.strip(),
            run=self.run.strip(),
            tenant=tenant,
        )


@router.get("/overview")
async def overview(request: Request, service: CurrentService) -> Response:
    runtime, user, zone = service.app_state.runtime, service.user, service.app_state.config.zone
    if user.has_any(ADMIN_ROLES):
        found = await runtime.stats.activity(
            OVERVIEW_DAYS, zone, tenant=service.require(*ADMIN_ROLES)
        )
        seals = await runtime.audit.seals()
    else:
        found = await runtime.stats.activity(OVERVIEW_DAYS, zone, user=user.id, tenant=user.tenant)
        seals = None
    bands = Counter(bisect(WAIT_BANDS, wait) for wait in found.waits)
    names = [*map(str, WAIT_BANDS), "longer"] if bands else []
    return await page(
        request,
        service,
        "overview",
        figures=found,
        busiest=max(counts.total() for counts in found.days.values()),
        median_wait=median(found.waits) if found.waits else None,
        wait_bands=[(name, bands[band]) for band, name in enumerate(names)],
        seals=seals,
        may_pause=permissions.may_pause(service.app_state.config, user),
    )


@router.get("/tools")
async def tools(request: Request, service: CurrentService) -> Response:
    if service.user.has_any(ADMIN_ROLES):
        found = dict(service.app_state.runtime.sources.tools)
    else:
        agents = service.app_state.config.agent_configs()
        found = {tool.name: tool for agent in agents for tool in await service.tools(agent)}
    ranked = sorted(found.values(), key=lambda tool: (-get_args(Risk).index(tool.risk), tool.name))
    return await page(request, service, "tools", tools=ranked)


@router.get("/policy")
async def policy_history(
    request: Request, service: CurrentService, before: AwareDatetime | None = None
) -> Response:
    if not permissions.may_read_config(service.app_state.config, service.user):
        raise Refused(
            "This requires the role auditor or admin, for all tenants.",
            cause=Cause.of("role_for_all_tenants", roles=ADMIN_ROLES),
        )
    policy = service.app_state.runtime.policy
    found = await policy.history(limit=PAGE_SIZE + 1, before=before)
    older = found[PAGE_SIZE - 1].at if len(found) > PAGE_SIZE else None
    in_force = next((one for one in found if one.version == policy.version and not before), None)
    return await page(
        request, service, "policy", versions=found[:PAGE_SIZE], older=older, in_force=in_force
    )


@router.get("/audit")
async def search(
    request: Request, service: CurrentService, search: Annotated[AuditSearchForm, Query()]
) -> Response:
    records, zone = service.app_state.runtime.audit, service.app_state.config.zone
    query = search.query(service.require("auditor"), zone)
    listing: JsonObject = {"changes": [], "trails": [], "older": None, "after": ""}
    if search.view == "changes":
        changes = await records.changes(query, limit=PAGE_SIZE + 1, after=search.after)
        after = changes[PAGE_SIZE - 1].call if len(changes) > PAGE_SIZE else ""
        listing |= {"changes": changes[:PAGE_SIZE], "after": after}
    else:
        trails = await records.search(query, limit=PAGE_SIZE + 1, before=search.before)
        older = trails[PAGE_SIZE - 1].started if len(trails) > PAGE_SIZE else None
        listing |= {"trails": trails[:PAGE_SIZE], "older": older}
    return await page(request, service, "audit", search=search, **listing)


@router.post("/audit/verify")
async def verify(request: Request, service: CurrentService) -> Response:
    """Verify the journal. It spans all tenants, so a one-tenant viewer gets only the verdict."""
    covers_all = service.require(*ADMIN_ROLES) is None
    report = await service.app_state.runtime.audit.verify()
    return render(request, "parts/verified", ok=report.ok, report=report if covers_all else None)


@router.post("/audit/export")
async def export(service: CurrentService, search: Annotated[AuditSearchForm, Form()]) -> Response:
    records, zone = service.app_state.runtime.audit, service.app_state.config.zone
    query = search.query(service.require("auditor"), zone)
    file = TemporaryFile()  # noqa: SIM115  (closed once it is sent)
    await records.export(cast(BinaryIO, file), query, by=service.user, format=search.format)
    name = f"mapae-audit-{datetime.now(zone).date()}.{search.format}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(_chunks(file), headers=headers, media_type="application/octet-stream")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(1 << 20):
            yield chunk
