"""An MCP server that offers the gated tools to external agents."""

import secrets
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from mapae.errors import NotFound
from mapae.runtime import Runtime
from mapae.server.auth.authenticator import Caller
from mapae.server.auth.dependencies import get_agent_service
from mapae.server.body_limits import replay
from mapae.server.json_bodies import check_protocol_body
from mapae.server.mcp import resources_and_prompts, tools
from mapae.server.responses import NotAuthenticated, to_api_error
from mapae.server.service import UserService
from mapae.server.state import AppState
from mapae.values import JsonObject

T = TypeVar("T")

METADATA_PATH = "/.well-known/oauth-protected-resource"

INSTRUCTIONS = (
    "These tools act for one user, within that user's rights, and every call is recorded. "
    "Personal data comes back as placeholders in square brackets: pass one on unchanged, and the "
    f"tool gets the real value. When a call waits for a person, ask again with {tools.CHECK_CALL}."
)


def mount(app: FastAPI, app_state: AppState) -> None:
    # Stateless, so that any server can take any request and each one is authenticated.
    server = _build_server(lambda request: request.state.mcp_client)
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    app_state.lifespans.append(manager.run())

    class _McpResponse(Response):
        """Lets the SDK answer. `body` is the request's, which has been read already."""

        async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
            await manager.handle_request(scope, replay(bytes(self.body), receive), send)

    @app.api_route("/mcp", methods=["GET", "POST", "DELETE"], include_in_schema=False)
    async def mcp(request: Request, agent: str | None = None) -> Response:
        try:
            service = await get_agent_service(request)
        except NotAuthenticated as error:
            if not app_state.config.auth.audience:
                raise
            challenge = f'Bearer resource_metadata="{app_state.url}{METADATA_PATH}/mcp"'
            raise HTTPException(401, str(error), {"WWW-Authenticate": challenge}) from None
        request.state.mcp_client = service, app_state.runtime.agent_name(agent)
        await check_protocol_body(request)
        return _McpResponse(await request.body())

    @app.get(METADATA_PATH, include_in_schema=False)
    @app.get(f"{METADATA_PATH}/mcp", include_in_schema=False)
    async def resource_metadata(request: Request) -> JsonObject:
        """Tell a client where to get a token (RFC 9728)."""
        auth = app_state.config.auth
        if not auth.audience:
            raise NotFound("This server accepts no tokens from a single sign-on service.")
        return {
            "resource": app_state.url + request.url.path.partition(METADATA_PATH)[2],
            "authorization_servers": [auth.issuer],
            "bearer_methods_supported": ["header"],
        }


async def serve_stdio(runtime: Runtime, user: str | None, agent: str | None) -> None:
    """Serve until the client closes the stream. The whole process is one conversation."""
    person = await runtime.users.identify(user, must_exist=True)
    service = UserService(AppState(runtime, ""), Caller(person, False, secrets.token_hex(6)))
    mcp_client = service, runtime.agent_name(agent)
    server = _build_server(lambda request: mcp_client)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _build_server(identify: Callable[[Any], tuple[UserService, str]]) -> Server[Any]:
    """`identify` returns a request's `UserService` and the agent whose tools it is offered."""

    def handler(
        answer: Callable[[UserService, str, Any], Awaitable[T]],
    ) -> Callable[..., Awaitable[T]]:
        async def handle(context: ServerRequestContext[Any, Any], params: Any) -> T:
            try:
                return await answer(*identify(context.request), params)
            except MCPError:
                raise
            except Exception as error:
                status, message, *_ = to_api_error(error)
                code = types.INVALID_PARAMS if status in (400, 404) else types.INTERNAL_ERROR
                raise MCPError(code, message) from None

        return handle

    return Server(
        "mapae",
        version=version("mapae"),
        instructions=INSTRUCTIONS,
        on_list_tools=handler(tools.list_tools),
        on_call_tool=handler(tools.call_tool),
        on_list_resources=handler(resources_and_prompts.list_resources),
        on_list_resource_templates=handler(resources_and_prompts.list_templates),
        on_read_resource=handler(resources_and_prompts.read_resource),
        on_list_prompts=handler(resources_and_prompts.list_prompts),
        on_get_prompt=handler(resources_and_prompts.get_prompt),
    )
