"""Builds the FastAPI application around a `Runtime`, and runs its background jobs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from mapae.errors import MapaeError
from mapae.runtime import Runtime
from mapae.server import a2a, chat, console, mcp
from mapae.server.console.templating import error_page, language_of
from mapae.server.middleware import RequestMiddleware
from mapae.server.notifications import WebhookNotifier
from mapae.server.observability import log_event
from mapae.server.rendering.i18n import Translations
from mapae.server.responses import JsonResponse, to_api_error
from mapae.server.routes import (
    api_docs,
    approvals,
    downloads,
    memory_and_audit,
    openai_compat,
    operations,
    runs,
    sign_in,
    uploads,
)
from mapae.server.state import AppState
from mapae.values import JsonObject

TOKEN_CLEANUP_SECONDS = 3600
RESTART_SECONDS = 5


def create_app(runtime: Runtime, url: str) -> FastAPI:
    """Build the application. `url` is its address, unless the config sets `server.url`."""
    app_state, settings = AppState(runtime, url), runtime.config.server
    app = FastAPI(
        title="Mapae",
        summary="Tool-using agents with stated, limited and recorded authority.",
        version=version("mapae"),
        openapi_url=None,
        default_response_class=JsonResponse,
        lifespan=lambda _: _lifespan(app_state),
        # FastAPI's telemetry would export request URLs and error messages.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.app_state = app_state
    for kind in (MapaeError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _handle_error)
    if settings.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    app.add_middleware(RequestMiddleware, app_state=app_state)

    app.include_router(runs.agent_router)
    app.include_router(uploads.router)
    app.include_router(downloads.router)
    for routes in (runs, approvals, openai_compat, memory_and_audit, operations, sign_in, api_docs):
        app.include_router(routes.router)
    app.include_router(operations.probes)
    for part in (mcp, a2a, chat, console):
        part.mount(app, app_state)

    runtime.on_event(log_event)
    app_state.jobs += [runtime.work, partial(_delete_expired_tokens, app_state)]
    if settings.webhook:
        app_state.jobs.append(WebhookNotifier(app_state, settings.webhook).work)
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = HTTPException(422, " ".join(map(_describe_problem, error.errors()[:5])))
    failure, wants_page = to_api_error(error), "text/html" in request.headers.get("accept", "")
    if wants_page:
        return error_page(request, failure)
    return failure.response(Translations(language_of(request)))


def _describe_problem(problem: JsonObject) -> str:
    if problem["type"] == "json_invalid":
        return f"The body is not JSON: {problem['ctx']['error']}."
    place = ".".join(map(str, problem["loc"][1:] or problem["loc"]))
    return f"{place[:100]}: {problem['msg']}."


@asynccontextmanager
async def _lifespan(app_state: AppState) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for lifespan in app_state.lifespans:
            await stack.enter_async_context(lifespan)
        tasks = [asyncio.create_task(_restart_on_error(job)) for job in app_state.jobs]
        try:
            yield
        finally:
            app_state.close()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _restart_on_error(job: Callable[[], Coroutine[Any, Any, None]]) -> None:
    while True:
        try:
            return await job()
        except Exception:
            logging.getLogger("mapae").exception("A background job failed and will be restarted.")
            await asyncio.sleep(RESTART_SECONDS)


async def _delete_expired_tokens(app_state: AppState) -> None:
    while True:
        await app_state.authenticator.tokens.delete_expired()
        await asyncio.sleep(TOKEN_CLEANUP_SECONDS)
