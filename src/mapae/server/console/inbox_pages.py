"""The console's inbox: its live list, and the page of one card."""

from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from mapae.errors import NotFound, Tampered
from mapae.journal.journal import run_of
from mapae.runtime import InboxOptions
from mapae.server.auth.dependencies import CurrentService
from mapae.server.console.run_view import RunView
from mapae.server.console.templating import page, render
from mapae.server.console.user_pages import PAGE_SIZE
from mapae.server.service import UserService
from mapae.values import JsonObject

router = APIRouter()


class InboxForm(BaseModel):
    view: Literal["turn", "others", "decided"] = "turn"
    search: str = ""
    tool: str = ""
    requester: str = ""
    order: Literal["newest", "oldest"] = "newest"
    after: str = ""

    @property
    def options(self) -> InboxOptions:
        return {
            "view": self.view,
            "search": self.search,
            "tool": self.tool,
            "requester": self.requester,
            "newest_first": self.order == "newest",
            "after": self.after,
            "limit": PAGE_SIZE + 1,
        }

    def query(self, **changes: str) -> str:
        """Return the query string of this list, or of one that differs from it."""
        return urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


Filters = Annotated[InboxForm, Query()]


@router.get("/inbox")
async def inbox(request: Request, service: CurrentService, form: Filters) -> Response:
    deputy, deputy_for = await service.deputies()
    today = datetime.now(service.app_state.config.zone).date()
    listing = await _listing(service, form)
    return await page(
        request, service, "inbox", deputy=deputy, deputy_for=deputy_for, today=today, **listing
    )


@router.get("/inbox/list")
async def live_list(request: Request, service: CurrentService, form: Filters) -> Response:
    """Render the list, or return 304 if the browser's is current."""
    version = await service.approvals_version(**form.options)
    if request.headers.get("if-none-match", "").removeprefix("W/") == f'"{version}"':
        return Response(status_code=304)
    response = render(request, "parts/inbox_list", **await _listing(service, form))
    response.headers["ETag"] = f'"{version}"'
    return response


@router.get("/inbox/count")
async def count(service: CurrentService) -> int:
    return await service.app_state.runtime.count_approvals(service.user.id)


@router.get("/inbox/{call}")
async def card(request: Request, service: CurrentService, call: str, form: Filters) -> Response:
    try:
        run = await RunView.read(service, run_of(call), call)
    except Tampered:
        return await page(request, service, "damaged", run=run_of(call))
    if call not in run.cards:
        raise NotFound(f"There is no call {call}.")
    return await page(request, service, "inbox_card", run=run, call=call, form=form)


async def _listing(service: UserService, form: InboxForm) -> JsonObject:
    damaged: set[str] = set()
    found = await service.approvals(damaged.add, **form.options)
    after = found[PAGE_SIZE - 1].call if len(found) > PAGE_SIZE else ""
    return {
        "form": form,
        "items": found[:PAGE_SIZE],
        "next_after": after,
        "damaged": sorted(damaged),
    }
