"""What every request passes first: Host, Origin and size. Then it is answered, timed and logged."""

import logging
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mapae.server.responses import to_api_error
from mapae.server.state import AppState

PROBES = ("/healthz", "/readyz")
"""An orchestrator asks for these by the server's bare address."""

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

logger = logging.getLogger("mapae.requests")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, app_state: AppState) -> None:
        self._app = app
        self._app_state = app_state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope.setdefault("state", {})
        began, status = time.monotonic(), 0

        async def reply(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._check(scope)
            if scope["path"] not in PROBES:
                await self._app_state.runtime.refresh()
            await self._app(scope, await self._bounded(Request(scope, receive)), reply)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = to_api_error(error).response()
            if not status:
                await response(scope, receive, reply)
        finally:
            self._report(scope, status, time.monotonic() - began)

    def _check(self, scope: Scope) -> None:
        app_state, headers = self._app_state, Headers(scope=scope)
        host = headers.get("host", "").lower()
        if scope["path"] not in PROBES and _name(host) not in app_state.hosts:
            raise HTTPException(421, "This host name is not under `server.url` or `server.hosts`.")
        own = (app_state.url, f"http://{host}", f"https://{host}", *app_state.config.server.origins)
        if headers.get("origin", app_state.url).lower() not in own:
            raise HTTPException(403, "Pages of this origin may not call. See `server.origins`.")
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise HTTPException(400, "The address holds a NUL character.")

    async def _bounded(self, request: Request) -> Receive:
        """A body that does not state its size is read here, so that no route sees half of one."""
        most = self._app_state.config.server.body_bytes
        too_large = HTTPException(413, f"A request body may have {most:,} bytes.")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        if "transfer-encoding" not in request.headers:
            return request.receive
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > most:
                raise too_large
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        return receive

    def _report(self, scope: Scope, status: int, seconds: float) -> None:
        """The route's pattern stands for the address, which may hold a secret or a user's text."""
        route = getattr(scope.get("route"), "path", "")
        self._app_state.metrics.request(route, status, seconds)
        facts = {"method": scope["method"], "route": route, "status": status}
        facts |= {"seconds": round(seconds, 4), "user": scope["state"].get("user", "")}
        quiet = route in PROBES and status == 200
        logger.log(logging.DEBUG if quiet else logging.INFO, "request", extra={"facts": facts})


def _name(host: str) -> str | None:
    try:
        return None if set(host) & set("@/?#\\") else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
