"""For whoever keeps the server running."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from mapae.server.entry import SignedIn, api_router, site_of
from mapae.server.failures import Unavailable
from mapae.values import JsonObject

router = api_router("Operations")
probes = APIRouter(tags=["Operations"])


@probes.get("/healthz")
async def health() -> JsonObject:
    """The process answers. It needs no sign-in."""
    return {"status": "ok"}


@probes.get("/readyz")
async def readiness(request: Request) -> JsonObject:
    """The journal answers, and the server is not stopping. It needs no sign-in."""
    site = site_of(request)
    if site.closing:
        raise Unavailable("The server is stopping.")
    await site.runtime.journal.paused()
    # Still ready, since reads go on, and every server that shares the file would drop out.
    return {"status": "ok"} | ({"config": "invalid"} if site.runtime.reloader.problem else {})


@router.get("/metrics", response_class=Response)
async def metrics(desk: SignedIn) -> Response:
    """For Prometheus: counts and times, with no user's name or text."""
    return Response(
        generate_latest(await desk.site.metrics.fresh()), media_type=CONTENT_TYPE_LATEST
    )


@router.get("/v1/me")
async def me(desk: SignedIn) -> JsonObject:
    """Who the server takes you for."""
    user = desk.user
    about = {"user": user.id, "roles": user.roles, "tenant": user.tenant}
    return about | {"can_decide": desk.caller.can_decide}


@router.post("/v1/pause")
async def pause(desk: SignedIn) -> JsonObject:
    """Stop all changes, on every server. It takes an `admin` of all tenants."""
    await desk.set_paused(True)
    return {"paused": True}


@router.post("/v1/unpause")
async def unpause(desk: SignedIn) -> JsonObject:
    """Let changes go on."""
    await desk.set_paused(False)
    return {"paused": False}
