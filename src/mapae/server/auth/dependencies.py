"""FastAPI dependencies that authenticate a request, check CSRF and apply the rate limit."""

import hmac
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.datastructures import MutableHeaders

from mapae.errors import Cause, Refused
from mapae.server.auth.authenticator import Caller
from mapae.server.body_limits import FILE_PATHS, check_size_without_files
from mapae.server.json_bodies import JsonRequest
from mapae.server.responses import NotAuthenticated
from mapae.server.service import UserService
from mapae.server.state import AppState


def get_app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.app_state
    return app_state


def cookie_name(app_state: AppState, purpose: str = "session") -> str:
    """Under HTTPS, the `__Host-` prefix stops other subdomains from setting the cookie."""
    return f"{'__Host-' if app_state.url.startswith('https:') else ''}mapae_{purpose}"


async def get_service(request: Request) -> UserService:
    """Return the `UserService` for the request's bearer token or session cookie."""
    state, app_state = request.scope["state"], get_app_state(request)
    if "service" not in state:
        caller = await _authenticate(app_state, request)
        state["user"] = caller.user.id
        await app_state.rate_limiter.admit(caller.user.id)
        state["service"] = UserService(app_state, caller)
    service: UserService = state["service"]
    return service


async def get_agent_service(request: Request) -> UserService:
    """Authenticate an MCP or A2A client, and refuse a credential that can decide.

    An agent that held one could approve its own calls.
    """
    service = await get_service(request)
    if service.caller.can_decide:
        raise Refused(
            "This credential can decide for a person, so an agent must not use it. "
            "Use a token made without --can-decide."
        )
    return service


CurrentService = Annotated[UserService, Depends(get_service)]


class _ApiRoute(APIRoute):
    """Authenticates before the body is read, and parses a token holder's body as JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            request = JsonRequest(request.scope, request.receive)
            if not (await get_service(request)).caller.csrf:
                # `curl -d` labels every body as a form.
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"
                request = JsonRequest(request.scope, request.receive)
            if request.scope["path"] in FILE_PATHS:
                limit = get_app_state(request).config.server.body_bytes
                check_size_without_files(await request.body(), limit)
            return await handle(request)

        return handler


def api_router(tag: str) -> APIRouter:
    """Return a router whose routes all require authentication."""
    scheme = Depends(HTTPBearer(auto_error=False))  # for the OpenAPI document
    return APIRouter(route_class=_ApiRoute, tags=[tag], dependencies=[scheme])


async def _authenticate(app_state: AppState, request: Request) -> Caller:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await app_state.authenticator.bearer(token.strip())
    if not (cookie := request.cookies.get(cookie_name(app_state))):
        raise NotAuthenticated(
            "Send `Authorization: Bearer TOKEN`. `mapae token USER` creates one."
        )
    caller = await app_state.authenticator.session(cookie)
    if request.method not in ("GET", "HEAD"):
        given = request.headers.get("x-csrf-token") or (await request.form()).get("csrf")
        if not hmac.compare_digest(str(given).encode(errors="replace"), caller.csrf.encode()):
            raise Refused(
                "The CSRF token is missing or wrong. Reload the page.", cause=Cause.of("stale_page")
            )
    return caller
