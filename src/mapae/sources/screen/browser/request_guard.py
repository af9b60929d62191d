"""Nothing that can commit leaves the browser, and no dialog is confirmed, without approval."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import SplitResult, parse_qsl, urlsplit

from playwright.async_api import (
    BrowserContext,
    Dialog,
    Error,
    Request,
    Response,
    Route,
    WebSocketRoute,
)

from mapae.config.sources import ScreenConfig
from mapae.values import JsonObject

APPROVED_SECONDS = 10
"""How long an approved action may go on sending, unless another action comes first."""

_CUT_SHORT = ("net::ERR_CONTENT_LENGTH_MISMATCH", "net::ERR_INCOMPLETE_CHUNKED_ENCODING")


def origin(url: SplitResult) -> str:
    host = f"[{url.hostname}]" if ":" in (url.hostname or "") else url.hostname
    return f"{url.scheme}://{host}:{url.port or (443 if url.scheme == 'https' else 80)}"


def allowed_origins(settings: ScreenConfig) -> set[str]:
    return {origin(urlsplit(url)) for url in (settings.browser or "", *settings.origins)}


@dataclass(frozen=True)
class Held:
    about: JsonObject
    let_go: Callable[[], Awaitable[None]]
    drop: Callable[[], Awaitable[None]]


class RequestGuard:
    def __init__(self, settings: ScreenConfig) -> None:
        self._origins = allowed_origins(settings)
        self._safe = settings.safe_paths
        self.approved = False
        """Whether the last action was."""
        self._acted_until = 0.0
        self.held: list[Held] = []
        self.holding = asyncio.Event()
        self.stopped_one = False
        self.lost = False
        """Since the last action, what may have changed something got a 5xx, or no whole answer."""
        self.sent = False
        """Since the last action, something went out that may change something."""
        self.notes: list[str] = []
        self.loading: set[Request] = set()
        self.unanswered: set[Request] = set()
        """What the last action has sent that may change something, until its reply begins."""

    async def watch(self, context: BrowserContext) -> None:
        await context.route("**/*", self._route)
        await context.route_web_socket("**/*", self._socket)
        context.on("dialog", self._dialog)
        context.on("response", self._answered)
        context.on("request", self._began)
        context.on("requestfinished", lambda request: self.loading.discard(request))
        context.on("requestfailed", self._failed)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Meanwhile, what an action sets off unapproved is held. At other times it is stopped."""
        self._acted_until = math.inf
        try:
            yield
        finally:
            self._acted_until = time.monotonic()

    def is_safe(self, url: str) -> bool:
        return urlsplit(url).path in self._safe

    async def settle_held(self, approved: bool) -> None:
        held, self.held = self.held, []
        self.holding.clear()
        for one in held:
            with suppress(Error):  # its page may be gone
                await (one.let_go if approved else one.drop)()

    async def _route(self, route: Route) -> None:
        request, url = route.request, urlsplit(route.request.url)
        with suppress(Error):
            if origin(url) not in self._origins:
                if request.is_navigation_request():
                    self._note(f"{url.hostname} is not an allowed site.")
                await self._stop(route)
            elif self._only_reads(request):
                await route.continue_()
            else:
                about = {"request": f"{request.method} {url.path}", **_sent(request)}
                await self._decide(Held(about, route.continue_, partial(self._stop, route)))

    def _only_reads(self, request: Request) -> bool:
        return request.method in ("GET", "HEAD") or self.is_safe(request.url)

    def _may_commit(self, request: Request) -> bool:
        """An approved link can, even by GET."""
        return request.is_navigation_request() or not self._only_reads(request)

    async def _stop(self, route: Route) -> None:
        self.unanswered.discard(request := route.request)
        # With 204 the page stays as it is, where an abort would put an error page in its place.
        await (route.fulfill(status=204) if request.is_navigation_request() else route.abort())

    def _began(self, request: Request) -> None:
        self.loading.add(request)
        if self._may_commit(request):
            self.unanswered.add(request)
            self.sent = True

    def _answered(self, response: Response) -> None:
        self.unanswered.discard(response.request)
        self.lost |= self._may_commit(response.request) and response.status >= 500

    def _failed(self, request: Request) -> None:
        self.loading.discard(request)
        self.lost |= self._may_commit(request) and request.failure in _CUT_SHORT
        # The page gave up on it, by a timeout of its own or by moving on. The server may not have.
        self.lost |= request in self.unanswered and not self._only_reads(request)
        self.unanswered.discard(request)

    async def _dialog(self, dialog: Dialog) -> None:
        with suppress(Error):
            self._note(f"A dialog said: {dialog.message[:500]}")
            if dialog.type == "confirm":
                await self._decide(
                    Held({"confirms": dialog.message}, dialog.accept, dialog.dismiss)
                )
            else:
                await (dialog.dismiss() if dialog.type == "prompt" else dialog.accept())

    async def _socket(self, socket: WebSocketRoute) -> None:
        self._note("The page's WebSocket was refused.")
        await socket.close()

    async def _decide(self, held: Held) -> None:
        if self.approved and time.monotonic() < self._acted_until + APPROVED_SECONDS:
            await held.let_go()
        elif self._acted_until == math.inf:
            self.held.append(held)
            self.holding.set()
        else:
            self.stopped_one = True
            self._note(
                "The page tried to send something, and was stopped. If your last action "
                "needed that, repeat it, and a person will be asked."
            )
            await held.drop()

    def _note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < 5:
            self.notes.append(text)


def _sent(request: Request) -> JsonObject:
    """The names only: a body may hold a password, and the card shows the form's values."""
    body = request.post_data_buffer or b""
    is_form = "urlencoded" in request.headers.get("content-type", "")
    names = [name for name, _ in parse_qsl(body.decode(errors="replace"))] if is_form else []
    return {"fields": names[:50], "bytes": len(body)}
