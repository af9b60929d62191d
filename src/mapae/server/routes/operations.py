"""Routes for operators: health checks, metrics, the caller's identity and the pause switch."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from mapae.server.auth.dependencies import CurrentService, api_router, get_app_state
from mapae.server.responses import ServiceUnavailable
from mapae.values import JsonObject

router = api_router("Operations")
probes = APIRouter(tags=["Operations"])


@probes.get("/healthz")
async def health() -> JsonObject:
    """Check that the process is up. This needs no authentication."""
    return {"status": "ok"}


@probes.get("/readyz")
async def readiness(request: Request) -> JsonObject:
    """Check that the journal can be written and the server is not stopping. No authentication."""
    app_state = get_app_state(request)
    if app_state.closing:
        raise ServiceUnavailable("The server is stopping.")
    await app_state.runtime.is_paused()
    await app_state.runtime.check_storage()
    # An invalid config still counts as ready: reads work, and otherwise every server that shares
    # the file would leave the load balancer.
    return {"status": "ok"} | ({"config": "invalid"} if app_state.runtime.config_error else {})


@router.get("/metrics", response_class=Response)
async def metrics(service: CurrentService) -> Response:
    """Get Prometheus metrics. They contain no user names or text."""
    return Response(
        generate_latest(await service.app_state.metrics.collect()), media_type=CONTENT_TYPE_LATEST
    )


@router.get("/v1/me")
async def me(service: CurrentService) -> JsonObject:
    """Get the authenticated user, with their roles and tenant."""
    user = service.user
    about = {"user": user.id, "roles": user.roles, "tenant": user.tenant}
    return about | {"can_decide": service.caller.can_decide}


@router.post("/v1/pause")
async def pause(service: CurrentService) -> JsonObject:
    """Pause all changes on every server. This requires an `admin` of all tenants."""
    await service.set_paused(True)
    return {"paused": True}


@router.post("/v1/unpause")
async def unpause(service: CurrentService) -> JsonObject:
    """Allow changes again."""
    await service.set_paused(False)
    return {"paused": False}
