"""How a route gets its `Desk`: sign-in, the CSRF check and the rate limit, in one step."""

import hmac
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.datastructures import MutableHeaders

from mapae.errors import Refused
from mapae.server.desk import Desk
from mapae.server.failures import NotSignedIn
from mapae.server.signin import Caller
from mapae.server.site import Site


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def cookie_name(site: Site, purpose: str = "session") -> str:
    """Under HTTPS the prefix keeps other hosts of the company's domain from setting it."""
    return f"{'__Host-' if site.url.startswith('https:') else ''}mapae_{purpose}"


async def desk_of(request: Request) -> Desk:
    """For a bearer token, or a browser's session."""
    state, site = request.scope["state"], site_of(request)
    if "desk" not in state:
        caller = await _caller(site, request)
        state["user"] = caller.user.id
        await site.rate.admit(caller.user.id)
        state["desk"] = Desk(site, caller)
    desk: Desk = state["desk"]
    return desk


async def program_desk_of(request: Request) -> Desk:
    """For other agents. One that held a credential that can decide could approve its own calls."""
    desk = await desk_of(request)
    if desk.caller.can_decide:
        raise Refused(
            "This credential can decide for a person, so no agent may hold it. "
            "Use a token made without --can-decide."
        )
    return desk


SignedIn = Annotated[Desk, Depends(desk_of)]


class _ApiRoute(APIRoute):
    """Signs the caller in before their body is read, and takes any body for JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            if not (await desk_of(request)).caller.csrf:
                # `curl -d` calls whatever it sends a form.
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"
                request = Request(request.scope, request.receive)
            return await handle(request)

        return handler


def api_router(tag: str) -> APIRouter:
    """No route of it can be reached without signing in."""
    scheme = Depends(HTTPBearer(auto_error=False))  # for the OpenAPI document
    return APIRouter(route_class=_ApiRoute, tags=[tag], dependencies=[scheme])


async def _caller(site: Site, request: Request) -> Caller:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await site.sign_in.bearer(token.strip())
    if not (cookie := request.cookies.get(cookie_name(site))):
        raise NotSignedIn("Send `Authorization: Bearer TOKEN`. `mapae token USER` makes one.")
    caller = await site.sign_in.session(cookie)
    if request.method not in ("GET", "HEAD"):
        given = request.headers.get("x-csrf-token") or (await request.form()).get("csrf")
        if not hmac.compare_digest(str(given).encode(errors="replace"), caller.csrf.encode()):
            raise Refused("The request did not come from this session's page. Reload the page.")
    return caller
