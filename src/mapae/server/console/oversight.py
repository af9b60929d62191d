"""The pages that watch over the work: the overview, the tools and the audit trail."""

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
from mapae.server import access
from mapae.server.console.pages import page, render
from mapae.server.console.work import PAGE
from mapae.server.entry import SignedIn

router = APIRouter()

OVERSEERS = ("auditor", "admin")
DAYS = 14
WAIT_BANDS = (60, 600, 3600, 4 * 3600)

Day = Annotated[
    Annotated[date, Field(ge=date(2000, 1, 1), le=date(2999, 1, 1))] | None,
    BeforeValidator(lambda given: given or None),
]


class Search(BaseModel):
    user: str = ""
    tool: str = ""
    run: str = ""
    since: Day = None
    until: Day = None
    before: AwareDatetime | None = None
    format: Literal["csv", "jsonl"] = "csv"

    def query(self, tenant: str | None, zone: tzinfo | None) -> audit.Query:
        """Both days are included, as that zone counts them."""
        return audit.Query(
            since=self.since and datetime.combine(self.since, time.min, zone).astimezone(zone),
            until=self.until and datetime.combine(self.until, time.max, zone).astimezone(zone),
            user=self.user.strip(),
            tool=self.tool.strip(),
            run=self.run.strip(),
            tenant=tenant,
        )


@router.get("/overview")
async def overview(request: Request, desk: SignedIn) -> Response:
    runtime, user, zone = desk.site.runtime, desk.user, desk.site.config.zone
    if user.has_any(OVERSEERS):
        found = await runtime.figures.activity(DAYS, zone, tenant=desk.require(*OVERSEERS))
        seals = await runtime.audit.seals()
    else:
        found = await runtime.figures.activity(DAYS, zone, user=user.id, tenant=user.tenant)
        seals = None
    bands = Counter(bisect(WAIT_BANDS, wait) for wait in found.waits)
    names = [*map(str, WAIT_BANDS), "longer"] if bands else []
    return await page(
        request,
        desk,
        "overview",
        figures=found,
        busiest=max(counts.total() for counts in found.days.values()),
        median_wait=median(found.waits) if found.waits else None,
        wait_bands=[(name, bands[band]) for band, name in enumerate(names)],
        seals=seals,
        may_pause=access.may_pause(desk.site.config, user),
    )


@router.get("/tools")
async def tools(request: Request, desk: SignedIn) -> Response:
    if desk.user.has_any(OVERSEERS):
        found = dict(desk.site.runtime.catalog.tools)
    else:
        agents = desk.site.config.agent_configs()
        found = {tool.name: tool for agent in agents for tool in await desk.tools(agent)}
    ranked = sorted(found.values(), key=lambda tool: (-get_args(Risk).index(tool.risk), tool.name))
    return await page(request, desk, "tools", tools=ranked)


@router.get("/audit")
async def search(request: Request, desk: SignedIn, search: Annotated[Search, Query()]) -> Response:
    records, zone = desk.site.runtime.audit, desk.site.config.zone
    query = search.query(desk.require("auditor"), zone)
    trails = await records.search(query, limit=PAGE + 1, before=search.before)
    older = trails[PAGE - 1].started if len(trails) > PAGE else None
    return await page(request, desk, "audit", search=search, trails=trails[:PAGE], older=older)


@router.post("/audit/verify")
async def verify(request: Request, desk: SignedIn) -> Response:
    """The journal is one for all tenants, so whoever covers only one gets only the verdict."""
    covers_all = desk.require(*OVERSEERS) is None
    report = await desk.site.runtime.audit.verify()
    return render(request, "parts/verified", ok=report.ok, report=report if covers_all else None)


@router.post("/audit/export")
async def export(desk: SignedIn, search: Annotated[Search, Form()]) -> Response:
    records, zone = desk.site.runtime.audit, desk.site.config.zone
    query = search.query(desk.require("auditor"), zone)
    file = TemporaryFile()  # noqa: SIM115  (closed once it is sent)
    await records.export(cast(BinaryIO, file), query, by=desk.user, format=search.format)
    name = f"mapae-audit-{datetime.now(zone).date()}.{search.format}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(_pieces(file), headers=headers, media_type="application/octet-stream")


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while piece := file.read(1 << 20):
            yield piece
