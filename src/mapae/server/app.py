"""Puts the server together over a `Runtime`."""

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
from mapae.server.console.pages import error_page
from mapae.server.failures import failure_of
from mapae.server.guard import Guard
from mapae.server.logs import log_event
from mapae.server.routes import agent, calls, docs, openai, operations, records, runs, sessions
from mapae.server.site import Site
from mapae.server.webhook import Webhook
from mapae.server.wire import JsonReply

SWEEP_SECONDS = 3600
RESTART_SECONDS = 5


def create_app(runtime: Runtime, url: str) -> FastAPI:
    """`url` is where it listens. The config's `server.url` comes before it."""
    site, settings = Site(runtime, url), runtime.config.server
    app = FastAPI(
        title="Mapae",
        summary="Tool-using agents with stated, limited and recorded authority.",
        version=version("mapae"),
        openapi_url=None,
        default_response_class=JsonReply,
        lifespan=lambda _: _running(site),
        # FastAPI's own would export addresses and the text of errors.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.site = site
    for kind in (MapaeError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer_failure)
    if settings.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    app.add_middleware(Guard, site=site)

    for routes in (agent, runs, calls, openai, records, operations, sessions, docs):
        app.include_router(routes.router)
    app.include_router(operations.probes)
    for part in (mcp, a2a, chat, console):
        part.mount(app, site)

    runtime.journal.signals.observers.append(log_event)
    site.jobs += [runtime.work, partial(_sweep, site)]
    if settings.webhook:
        site.jobs.append(Webhook(site, settings.webhook).work)
    return app


async def _answer_failure(request: Request, error: Exception) -> Response:
    failure, wants_page = failure_of(error), "text/html" in request.headers.get("accept", "")
    return error_page(request, failure) if wants_page else failure.response()


@asynccontextmanager
async def _running(site: Site) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for lifespan in site.lifespans:
            await stack.enter_async_context(lifespan)
        tasks = [asyncio.create_task(_keep_up(job)) for job in site.jobs]
        try:
            yield
        finally:
            site.close()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _keep_up(job: Callable[[], Coroutine[Any, Any, None]]) -> None:
    while True:
        try:
            return await job()
        except Exception:
            logging.getLogger("mapae").exception("A background job failed, and starts again.")
            await asyncio.sleep(RESTART_SECONDS)


async def _sweep(site: Site) -> None:
    while True:
        await site.sign_in.tokens.sweep()
        await asyncio.sleep(SWEEP_SECONDS)
