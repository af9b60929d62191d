"""Checks each request's Host, Origin and size, adds security headers, and logs the request."""

import logging
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mapae.server.body_limits import limit_body
from mapae.server.responses import to_api_error
from mapae.server.state import AppState

PROBE_PATHS = ("/healthz", "/readyz")
IDLE_POLLS = {("/inbox/list", 304), ("/inbox/count", 200), ("/runs/{run}/part", 204)}
"""Health checks skip the Host check, because orchestrators call them by IP address."""

SECURITY_HEADERS = {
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
        started, status = time.monotonic(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._check_request(scope)
            if scope["path"] not in PROBE_PATHS:
                await self._app_state.runtime.refresh()
            limit = self._app_state.config.server.body_bytes
            await self._app(
                scope, await limit_body(Request(scope, receive), limit), send_with_headers
            )
        except ClientDisconnect:
            pass
        except Exception as error:
            response = to_api_error(error).response()
            if not status:
                await response(scope, receive, send_with_headers)
        finally:
            self._log_request(scope, status, time.monotonic() - started)

    def _check_request(self, scope: Scope) -> None:
        app_state, headers = self._app_state, Headers(scope=scope)
        host = headers.get("host", "").lower()
        if scope["path"] not in PROBE_PATHS and _hostname(host) not in app_state.hosts:
            raise HTTPException(421, "This host name is not in `server.url` or `server.hosts`.")
        origins = (
            app_state.url,
            f"http://{host}",
            f"https://{host}",
            *app_state.config.server.origins,
        )
        if headers.get("origin", app_state.url).lower() not in origins:
            raise HTTPException(403, "This origin is not allowed. See `server.origins`.")
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise HTTPException(400, "The URL contains a NUL character.")

    def _log_request(self, scope: Scope, status: int, seconds: float) -> None:
        """Log the route's pattern and not the URL, which may contain a secret or a user's text."""
        route = getattr(scope.get("route"), "path", "")
        self._app_state.metrics.observe_request(route, status, seconds)
        facts = {"method": scope["method"], "route": route, "status": status}
        facts |= {"seconds": round(seconds, 4), "user": scope["state"].get("user", "")}
        quiet = (route in PROBE_PATHS and status == 200) or (route, status) in IDLE_POLLS
        logger.log(logging.DEBUG if quiet else logging.INFO, "request", extra={"facts": facts})


def _hostname(host: str) -> str | None:
    try:
        return None if set(host) & set("@/?#\\") else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
