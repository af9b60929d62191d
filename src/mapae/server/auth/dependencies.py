"""How a route gets its `Desk`: sign-in, the CSRF check and the rate limit, in one step."""

import hmac
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.datastructures import MutableHeaders

from mapae.errors import Refused
from mapae.server.auth.authenticator import Caller
from mapae.server.responses import NotAuthenticated
from mapae.server.service import UserService
from mapae.server.state import AppState


def get_app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.app_state
    return app_state


def cookie_name(app_state: AppState, purpose: str = "session") -> str:
    """Under HTTPS the prefix keeps other hosts of the company's domain from setting it."""
    return f"{'__Host-' if app_state.url.startswith('https:') else ''}mapae_{purpose}"


async def get_service(request: Request) -> UserService:
    """For a bearer token, or a browser's session."""
    state, app_state = request.scope["state"], get_app_state(request)
    if "service" not in state:
        caller = await _caller(app_state, request)
        state["user"] = caller.user.id
        await app_state.rate.admit(caller.user.id)
        state["service"] = UserService(app_state, caller)
    service: UserService = state["service"]
    return service


async def get_agent_service(request: Request) -> UserService:
    """For other agents. One that held a credential that can decide could approve its own calls."""
    service = await get_service(request)
    if service.caller.can_decide:
        raise Refused(
            "This credential can decide for a person, so no agent may hold it. "
            "Use a token made without --can-decide."
        )
    return service


CurrentService = Annotated[UserService, Depends(get_service)]


class _ApiRoute(APIRoute):
    """Signs the caller in before their body is read, and takes any body for JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            if not (await get_service(request)).caller.csrf:
                # `curl -d` calls whatever it sends a form.
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"
                request = Request(request.scope, request.receive)
            return await handle(request)

        return handler


def api_router(tag: str) -> APIRouter:
    """No route of it can be reached without signing in."""
    scheme = Depends(HTTPBearer(auto_error=False))  # for the OpenAPI document
    return APIRouter(route_class=_ApiRoute, tags=[tag], dependencies=[scheme])


async def _caller(app_state: AppState, request: Request) -> Caller:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await app_state.authenticator.bearer(token.strip())
    if not (cookie := request.cookies.get(cookie_name(app_state))):
        raise NotAuthenticated("Send `Authorization: Bearer TOKEN`. `mapae token USER` makes one.")
    caller = await app_state.authenticator.session(cookie)
    if request.method not in ("GET", "HEAD"):
        given = request.headers.get("x-csrf-token") or (await request.form()).get("csrf")
        if not hmac.compare_digest(str(given).encode(errors="replace"), caller.csrf.encode()):
            raise Refused("The request did not come from this session's page. Reload the page.")
    return caller
