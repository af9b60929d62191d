"""Serves the agents over the A2A protocol. It requires the `a2a` extra."""

import asyncio
from importlib import import_module
from importlib.util import find_spec

from fastapi import FastAPI, HTTPException, Request, Response

from mapae.server.auth.dependencies import get_agent_service
from mapae.server.json_bodies import check_protocol_body
from mapae.server.responses import JsonResponse
from mapae.server.state import AppState
from mapae.sources.a2a import AGENT_CARD_PATH


def mount(app: FastAPI, app_state: AppState) -> None:
    async def card(request: Request, agent: str | None = None) -> Response:
        await get_agent_service(request)
        await _import_sdk()
        from mapae.server.a2a.agent_card import build_agent_card

        return JsonResponse(build_agent_card(app_state, app_state.runtime.agent_name(agent)))

    async def rpc(request: Request, agent: str | None = None) -> Response:
        service = await get_agent_service(request)
        await check_protocol_body(request)
        await _import_sdk()
        from mapae.server.a2a.handler import handle_request

        return await handle_request(request, service, app_state.runtime.agent_name(agent))

    for path in (AGENT_CARD_PATH, f"/a2a{AGENT_CARD_PATH}", f"/a2a/{{agent}}{AGENT_CARD_PATH}"):
        app.add_api_route(path, card, include_in_schema=False)
    for path in ("/a2a", "/a2a/{agent}"):
        app.add_api_route(path, rpc, methods=["POST"], include_in_schema=False)


async def _import_sdk() -> None:
    """Import the SDK on first use, in a thread, so that the import blocks no other request."""
    if not find_spec("a2a"):
        raise HTTPException(501, "A2A needs its extra: pip install 'mapae[a2a]'.")
    await asyncio.to_thread(import_module, f"{__name__}.handler")
