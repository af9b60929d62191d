"""Holds a page's writing requests and `confirm()` dialogs until the action is approved."""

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
"""How long an approved action may keep sending requests, unless another action comes first."""

_TRUNCATED_ERRORS = ("net::ERR_CONTENT_LENGTH_MISMATCH", "net::ERR_INCOMPLETE_CHUNKED_ENCODING")


def origin(url: SplitResult) -> str:
    host = f"[{url.hostname}]" if ":" in (url.hostname or "") else url.hostname
    return f"{url.scheme}://{host}:{url.port or (443 if url.scheme == 'https' else 80)}"


def allowed_origins(settings: ScreenConfig) -> set[str]:
    return {origin(urlsplit(url)) for url in (settings.browser or "", *settings.origins)}


@dataclass(frozen=True)
class HeldRequest:
    summary: JsonObject
    release: Callable[[], Awaitable[None]]
    discard: Callable[[], Awaitable[None]]


class RequestGuard:
    def __init__(self, settings: ScreenConfig) -> None:
        self._origins = allowed_origins(settings)
        self._safe_paths = settings.safe_paths
        self.approved = False
        """Whether the last action was approved."""
        self._acted_until = 0.0
        self.held: list[HeldRequest] = []
        self.has_held = asyncio.Event()
        self.blocked_late_request = False
        self.reply_lost = False
        """Whether a request that may commit got a 5xx or an incomplete reply since the last action.
        """
        self.has_sent = False
        """Whether a request that may commit was sent since the last action."""
        self.notes: list[str] = []
        self.loading: set[Request] = set()
        self.unanswered: set[Request] = set()
        """The last action's requests that may commit and have no reply yet."""

    async def watch(self, context: BrowserContext) -> None:
        await context.route("**/*", self._on_route)
        await context.route_web_socket("**/*", self._on_websocket)
        context.on("dialog", self._on_dialog)
        context.on("response", self._on_response)
        context.on("request", self._on_request)
        context.on("requestfinished", lambda request: self.loading.discard(request))
        context.on("requestfailed", self._on_failure)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Mark an action as running. Unapproved requests are held during it, and blocked after."""
        self._acted_until = math.inf
        try:
            yield
        finally:
            self._acted_until = time.monotonic()

    def is_safe(self, url: str) -> bool:
        return urlsplit(url).path in self._safe_paths

    async def resolve_held(self, approved: bool) -> None:
        held, self.held = self.held, []
        self.has_held.clear()
        for item in held:
            with suppress(Error):  # its page may be gone
                await (item.release if approved else item.discard)()

    async def _on_route(self, route: Route) -> None:
        request, url = route.request, urlsplit(route.request.url)
        with suppress(Error):
            if origin(url) not in self._origins:
                if request.is_navigation_request():
                    self._note(f"{url.hostname} is not an allowed site.")
                await self._block(route)
            elif self._is_read_only(request):
                await route.continue_()
            else:
                summary = {"request": f"{request.method} {url.path}", **_describe_body(request)}
                await self._decide(
                    HeldRequest(summary, route.continue_, partial(self._block, route))
                )

    def _is_read_only(self, request: Request) -> bool:
        return request.method in ("GET", "HEAD") or self.is_safe(request.url)

    def _may_commit(self, request: Request) -> bool:
        """Navigation counts too, since an approved link can commit by GET."""
        return request.is_navigation_request() or not self._is_read_only(request)

    async def _block(self, route: Route) -> None:
        self.unanswered.discard(request := route.request)
        # A 204 leaves the page as it is, whereas an abort would show an error page.
        await (route.fulfill(status=204) if request.is_navigation_request() else route.abort())

    def _on_request(self, request: Request) -> None:
        self.loading.add(request)
        if self._may_commit(request):
            self.unanswered.add(request)
            self.has_sent = True

    def _on_response(self, response: Response) -> None:
        self.unanswered.discard(response.request)
        self.reply_lost |= self._may_commit(response.request) and response.status >= 500

    def _on_failure(self, request: Request) -> None:
        self.loading.discard(request)
        self.reply_lost |= self._may_commit(request) and request.failure in _TRUNCATED_ERRORS
        # The page abandoned it, by a timeout or by navigating, but the server may still act.
        self.reply_lost |= request in self.unanswered and not self._is_read_only(request)
        self.unanswered.discard(request)

    async def _on_dialog(self, dialog: Dialog) -> None:
        with suppress(Error):
            self._note(f"A dialog said: {dialog.message[:500]}")
            if dialog.type == "confirm":
                await self._decide(
                    HeldRequest({"confirms": dialog.message}, dialog.accept, dialog.dismiss)
                )
            else:
                await (dialog.dismiss() if dialog.type == "prompt" else dialog.accept())

    async def _on_websocket(self, socket: WebSocketRoute) -> None:
        self._note("The page's WebSocket was refused.")
        await socket.close()

    async def _decide(self, held: HeldRequest) -> None:
        if self.approved and time.monotonic() < self._acted_until + APPROVED_SECONDS:
            await held.release()
        elif self._acted_until == math.inf:
            self.held.append(held)
            self.has_held.set()
        else:
            self.blocked_late_request = True
            self._note(
                "The page tried to send something, and was stopped. If your last action "
                "needed that, repeat it, and a person will be asked."
            )
            await held.discard()

    def _note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < 5:
            self.notes.append(text)


def _describe_body(request: Request) -> JsonObject:
    """Return only the field names: a body may hold a password, and the card shows the form's
    values.
    """
    body = request.post_data_buffer or b""
    is_form = "urlencoded" in request.headers.get("content-type", "")
    names = [name for name, _ in parse_qsl(body.decode(errors="replace"))] if is_form else []
    return {"fields": names[:50], "bytes": len(body)}
