"""For whoever keeps the server running."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from mapae.server.auth.dependencies import CurrentService, api_router, get_app_state
from mapae.server.responses import ServiceUnavailable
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
    app_state = get_app_state(request)
    if app_state.closing:
        raise ServiceUnavailable("The server is stopping.")
    await app_state.runtime.journal.paused()
    # Still ready, since reads go on, and every server that shares the file would drop out.
    return {"status": "ok"} | ({"config": "invalid"} if app_state.runtime.reloader.problem else {})


@router.get("/metrics", response_class=Response)
async def metrics(service: CurrentService) -> Response:
    """For Prometheus: counts and times, with no user's name or text."""
    return Response(
        generate_latest(await service.app_state.metrics.fresh()), media_type=CONTENT_TYPE_LATEST
    )


@router.get("/v1/me")
async def me(service: CurrentService) -> JsonObject:
    """Who the server takes you for."""
    user = service.user
    about = {"user": user.id, "roles": user.roles, "tenant": user.tenant}
    return about | {"can_decide": service.caller.can_decide}


@router.post("/v1/pause")
async def pause(service: CurrentService) -> JsonObject:
    """Stop all changes, on every server. It takes an `admin` of all tenants."""
    await service.set_paused(True)
    return {"paused": True}


@router.post("/v1/unpause")
async def unpause(service: CurrentService) -> JsonObject:
    """Let changes go on."""
    await service.set_paused(False)
    return {"paused": False}
