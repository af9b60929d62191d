"""The console's chat, run and memory pages."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from pydantic import AwareDatetime

from mapae.errors import NotFound, Tampered
from mapae.runtime import RunRow
from mapae.server.auth import permissions
from mapae.server.auth.dependencies import CurrentService
from mapae.server.console.run_view import RunBrief, RunView, run_briefs
from mapae.server.console.templating import page, render
from mapae.server.service import UserService

router = APIRouter()

PAGE_SIZE = 20
"""The number of requests, runs, turns or conversations on a page."""
RUNS_FOR_HISTORY = 500

FormField = Annotated[str, Form()]
Offset = Annotated[int, Query(ge=0, le=10**9)]


@router.get("/")
async def new_chat(request: Request, service: CurrentService) -> Response:
    return await _chat(request, service, [], 0)


@router.get("/conversations/{conversation}")
async def chat(
    request: Request, service: CurrentService, conversation: str, offset: Offset = 0
) -> Response:
    return await _chat(request, service, await service.conversation(conversation), offset)


@router.get("/history")
async def history(request: Request, service: CurrentService, conversation: str = "") -> Response:
    return render(
        request,
        "parts/history",
        history=await _history(service),
        conversation=conversation,
        memories=await _memories_made_in(service, conversation),
    )


@router.get("/runs")
async def runs(
    request: Request,
    service: CurrentService,
    status: str = "",
    search: str = "",
    before: AwareDatetime | None = None,
) -> Response:
    rows = await service.runs(
        limit=PAGE_SIZE + 1, before=before, status=status or None, search=search
    )
    listed = list(zip(rows, await run_briefs(service, rows[:PAGE_SIZE]), strict=False))
    older = rows[PAGE_SIZE - 1].started if len(rows) > PAGE_SIZE else None
    failed = await service.app_state.runtime.audit.failed_verification()
    return await page(
        request,
        service,
        "runs",
        listed=listed,
        status=status,
        search=search,
        failed_run=failed and failed.run,
        older=older,
    )


@router.get("/runs/{run}")
async def run(request: Request, service: CurrentService, run: str) -> Response:
    try:
        view = await RunView.read(service, run)
    except Tampered:
        return await page(request, service, "damaged", run=run)
    except NotFound:
        if not service.may_reveal:
            raise
        # The page is the same whether or not the run exists.
        response = await page(request, service, "closed_run", run=run)
        response.status_code = 404
        return response
    return await page(request, service, "run", run=view)


@router.get("/runs/{run}/part")
async def part(
    request: Request,
    service: CurrentService,
    run: str,
    name: Literal["turn", "timeline", "decision"] = "turn",
    call: str = "",
    after: int = 0,
) -> Response:
    """Render one fragment of a run's page, or return 204 if the run has no new events."""
    if after and (await service.open(run))[1].seq <= after:
        return Response(status_code=204)
    view = await RunView.read(service, run, call)
    return await page(request, service, f"parts/{name}", run=view, call=call)


@router.get("/runs/{run}/model")
async def model_view(
    request: Request, service: CurrentService, run: str, step: int = 0
) -> Response:
    try:
        exchanges = await service.model_view(run)
    except Tampered:
        return await page(request, service, "damaged", run=run)
    shown = next((one for one in exchanges if one.step == step), exchanges and exchanges[-1])
    return await page(request, service, "model", run=run, exchanges=exchanges, shown=shown)


@router.post("/runs/{run}/reveal")
async def reveal(
    request: Request,
    service: CurrentService,
    run: str,
    reason: FormField = "",
    only: FormField = "",
) -> Response:
    return render(request, "parts/revealed", values=await service.reveal(run, reason, only))


@router.get("/passage")
async def passage(
    request: Request, service: CurrentService, source: str = "", section: str = ""
) -> Response:
    pieces = await service.app_state.runtime.knowledge.passage(service.user, source, section)
    return render(request, "parts/passage", pieces=pieces)


@router.get("/memory")
async def memory(request: Request, service: CurrentService) -> Response:
    return await page(request, service, "memory", entries=await service.memory(service.user.id))


async def _chat(
    request: Request, service: UserService, rows: list[RunRow], offset: int
) -> Response:
    """Render the chat page. `offset` counts turns back from the latest."""
    turns, damaged = [], []
    for row in rows[::-1][offset : offset + PAGE_SIZE]:
        try:
            turns.append(await RunView.read(service, row.id))
        except Tampered:
            damaged.append(row.id)
    is_owner = not rows or permissions.owns(service.user, rows[0].user, rows[0].tenant)
    return await page(
        request,
        service,
        "chat",
        first=rows[0] if rows else None,
        turns=turns[::-1],
        damaged=damaged,
        earlier=offset + PAGE_SIZE if offset + PAGE_SIZE < len(rows) else 0,
        may_write=is_owner and not (offset or damaged) and not any(turn.erased for turn in turns),
        history=await _history(service),
        memories=await _memories_made_in(service, rows[0].conversation if rows else ""),
    )


async def _memories_made_in(service: UserService, conversation: str) -> list[str]:
    """Return the topics of the memories that deleting the conversation would delete too."""
    entries = await service.memory(service.user.id) if conversation else []
    return [entry.topic for entry in entries if entry.conversation == conversation]


async def _history(service: UserService) -> list[tuple[RunRow, bool, RunBrief]]:
    """Return each recent conversation's latest run, whether any run waits, and its first run."""
    rows = await service.runs(user=service.user.id, limit=RUNS_FOR_HISTORY)
    firsts = {row.conversation: row for row in rows}
    lasts = {row.conversation: row for row in reversed(rows)}
    waiting = {row.conversation for row in rows if row.status == "waiting"}
    briefs = await run_briefs(service, list(firsts.values())[:PAGE_SIZE])
    return [
        (lasts[id], id in waiting, first)
        for id, first in zip(firsts, briefs, strict=False)
        if first.message or first.is_damaged
    ]
