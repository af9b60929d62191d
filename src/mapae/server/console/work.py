"""The pages of daily work: chat, the inbox, runs and memory."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import AwareDatetime

from mapae.runtime import RunRow
from mapae.server import access
from mapae.server.console.pages import page, render
from mapae.server.console.views import RunView, request_of
from mapae.server.desk import Desk
from mapae.server.entry import SignedIn

router = APIRouter()

PAGE = 20
"""Cards, runs, turns or conversations at a time."""
RUNS_FOR_HISTORY = 500

Field = Annotated[str, Form()]
Offset = Annotated[int, Query(ge=0, le=10**9)]


@router.get("/")
async def new_chat(request: Request, desk: SignedIn) -> Response:
    return await _chat(request, desk, [], 0)


@router.get("/conversations/{conversation}")
async def chat(request: Request, desk: SignedIn, conversation: str, offset: Offset = 0) -> Response:
    return await _chat(request, desk, await desk.conversation(conversation), offset)


@router.get("/history")
async def history(request: Request, desk: SignedIn, conversation: str = "") -> Response:
    return render(request, "parts/history", history=await _history(desk), conversation=conversation)


@router.get("/inbox")
async def inbox(request: Request, desk: SignedIn, offset: Offset = 0) -> Response:
    cards = await desk.approvals(limit=PAGE, offset=offset)
    if offset and not cards:  # others have decided what stood here
        return RedirectResponse("/inbox", 303)
    return await page(request, desk, "inbox", cards=cards, offset=offset, size=PAGE)


@router.get("/runs")
async def runs(
    request: Request, desk: SignedIn, status: str = "", before: AwareDatetime | None = None
) -> Response:
    rows = await desk.runs(limit=PAGE + 1, before=before, status=status or None)
    listed = [(row, await request_of(desk, row)) for row in rows[:PAGE]]
    older = rows[PAGE - 1].started if len(rows) > PAGE else None
    return await page(request, desk, "runs", listed=listed, status=status, older=older)


@router.get("/runs/{run}")
async def run(request: Request, desk: SignedIn, run: str) -> Response:
    return await page(request, desk, "run", run=await RunView.read(desk, run))


@router.get("/runs/{run}/part")
async def part(
    request: Request,
    desk: SignedIn,
    run: str,
    name: Literal["turn", "story", "decision"] = "turn",
    call: str = "",
    after: int = 0,
) -> Response:
    """The part of a page that shows a run, drawn anew if the run has moved on."""
    view = await RunView.read(desk, run)
    if view.seq <= after:
        return Response(status_code=204)
    return await page(request, desk, f"parts/{name}", run=view, call=call)


@router.get("/runs/{run}/model")
async def model_view(request: Request, desk: SignedIn, run: str, step: int = 0) -> Response:
    exchanges = await desk.model_view(run)
    shown = next((one for one in exchanges if one.step == step), exchanges and exchanges[-1])
    return await page(request, desk, "model", run=run, exchanges=exchanges, shown=shown)


@router.post("/runs/{run}/reveal")
async def reveal(
    request: Request, desk: SignedIn, run: str, reason: Field = "", only: Field = ""
) -> Response:
    return render(request, "parts/revealed", values=await desk.reveal(run, reason, only))


@router.get("/passage")
async def passage(
    request: Request, desk: SignedIn, source: str = "", section: str = ""
) -> Response:
    pieces = await desk.site.runtime.knowledge.passage(desk.user, source, section)
    return render(request, "parts/passage", pieces=pieces)


@router.get("/memory")
async def memory(request: Request, desk: SignedIn) -> Response:
    return await page(request, desk, "memory", entries=await desk.memory(desk.user.id))


async def _chat(request: Request, desk: Desk, rows: list[RunRow], offset: int) -> Response:
    """`offset` counts turns back from the latest."""
    turns = [await RunView.read(desk, row.id) for row in rows[::-1][offset : offset + PAGE]]
    mine = not rows or access.owns(desk.user, rows[0].user, rows[0].tenant)
    return await page(
        request,
        desk,
        "chat",
        first=rows[0] if rows else None,
        turns=turns[::-1],
        earlier=offset + PAGE if offset + PAGE < len(rows) else 0,
        may_write=mine and not offset and not any(turn.erased for turn in turns),
        history=await _history(desk),
    )


async def _history(desk: Desk) -> list[tuple[RunRow, str]]:
    """The latest run of each recent conversation, and the words that it began with."""
    rows = await desk.runs(user=desk.user.id, limit=RUNS_FOR_HISTORY)
    firsts = {row.conversation: row for row in rows}
    lasts = {row.conversation: row for row in reversed(rows)}
    titled = [(lasts[id], await request_of(desk, firsts[id])) for id in list(firsts)[:PAGE]]
    return [(row, title) for row, title in titled if title]
