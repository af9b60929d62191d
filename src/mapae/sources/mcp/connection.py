"""Keeps a connection to one MCP server, and maps its failures to tool errors."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context, ContextVar
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mapae.config import Config
from mapae.sources import http_errors
from mapae.sources.mcp.tool_list import repair_tool_list
from mapae.sources.mcp.transports import http_transport, stdio_transport
from mapae.tools import NoReply, RemoteError, Unreachable

T = TypeVar("T")
ElicitationHandler = Callable[[Any], Awaitable[types.ElicitResult]]

_responses: ContextVar[list[httpx2.Response]] = ContextVar("responses")
current_handler: ContextVar[ElicitationHandler] = ContextVar("asker")
"""Handles an older server's elicitation for the call that the current task is making."""

# The SDK logs tracebacks that quote a server's messages.
logging.getLogger("mcp.client").propagate = False
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class ServerRestarted(Unreachable):
    """The server restarted and rejected the request without running it, so a retry is safe."""


class ConnectionManager:
    """Keeps one healthy connection. A suspect one is replaced, and closes when its calls end."""

    def __init__(self, name: str, config: Config, mark_stale: Callable[[], None]) -> None:
        self.name, self.config, self.mark_stale = name, config, mark_stale
        settings = config.sources[name].mcp
        assert settings
        self.settings = settings
        self.open_calls: dict[str, Any] = {}
        """The calls that wait for a person's answer, by call id."""
        self._connections: list[McpConnection] = []
        self._left_out: set[str] = set()

    def report_left_out(self, tool: str, problem: str) -> None:
        """Log once why a tool cannot be used. The list of tools is read again every minute."""
        if tool not in self._left_out:
            self._left_out.add(tool)
            logging.getLogger("mapae").warning(
                "%.80a of %s is left out: %s.", tool, self.name, problem
            )

    @asynccontextmanager
    async def connection(self) -> AsyncIterator["McpConnection"]:
        self._connections = [c for c in self._connections if not c.task.done()]
        if not self._connections or self._connections[-1].is_retired:
            self._connections.append(McpConnection(self))
        connection = self._connections[-1]
        connection.use_count += 1
        try:
            await connection.ready.wait()
            if connection.problem:
                raise Unreachable(connection.problem)
            yield connection
        finally:
            connection.use_count -= 1
            connection.close_if_unused()

    async def retry_after_restart(self, work: Callable[[], Awaitable[T]]) -> T:
        with suppress(ServerRestarted):
            return await work()
        return await work()

    async def aclose(self) -> None:
        for call in list(self.open_calls.values()):
            call.abandon()
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._connections))


class McpConnection:
    client: Client

    def __init__(self, manager: ConnectionManager) -> None:
        self._manager = manager
        self.ready = asyncio.Event()
        self.problem = ""
        self.is_retired = False
        self.use_count = 0
        self.handlers: list[ElicitationHandler] = []
        self._stderr: deque[str] = deque(maxlen=1)
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + manager.settings.seconds)
        # The SDK's task groups must be left by the task that entered them.
        self.task = asyncio.create_task(self._run(), context=Context())

    @property
    def is_modern(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        """Await an SDK request, and turn its failure into a tool error."""
        responses: list[httpx2.Response] = []
        _responses.set(responses)
        try:
            return await request()
        except MCPError as error:
            raise self._tool_error(error, responses) from error
        except asyncio.CancelledError:
            self.retire()  # the server may be hung
            raise

    def retire(self) -> None:
        """Take no new requests, and close once those in progress have ended."""
        if not self.is_retired:
            self.is_retired = True
            self._manager.mark_stale()
        self.close_if_unused()

    def close_if_unused(self) -> None:
        if self.is_retired and not self.use_count:
            self.close()

    def close(self) -> None:
        self.is_retired = True
        self._scope.cancel()

    async def _run(self) -> None:
        responses: list[httpx2.Response] = []
        token = _responses.set(responses)
        problem = f"It did not answer within {self._manager.settings.seconds:g} s."
        try:
            with self._scope:
                async with self._new_client() as self.client:
                    _responses.reset(token)
                    self._scope.deadline = float("inf")
                    await self._watch_tool_list()
        except Exception as error:
            problem = self._describe_startup_error(error, responses)
        if not self.ready.is_set():
            await asyncio.sleep(0.05)  # let a process that died finish writing to stderr
            self.problem = problem + "".join(f" It said: {line!a}" for line in self._stderr)
        self.retire()
        self.ready.set()

    def _new_client(self) -> Client:
        config, settings = self._manager.config, self._manager.settings
        return Client(
            http_transport(
                config, config.sources[self._manager.name], settings.url, _record_response
            )
            if settings.url
            else stdio_transport(config, settings, self.retire, self._stderr),
            client_info=types.Implementation(name="mapae", version=version("mapae")),
            message_handler=self._on_notification,
            list_roots_callback=self._list_roots if settings.roots else None,
            elicitation_callback=self._on_elicitation,
            elicitation_capabilities=types.ElicitationCapability(),
            validate_tool_results=False,  # a completed change must not become a failure
            cache=None,
            middleware=[self._repair_result],
        )

    async def _repair_result(self, message: Any, call_next: Any) -> Any:
        result = await call_next(message)
        if message.method != "tools/list":
            return result
        return repair_tool_list(result, self.client.protocol_version, self._manager.report_left_out)

    async def _watch_tool_list(self) -> None:
        tools = self.client.server_capabilities.tools
        if self.is_modern and tools and tools.list_changed:
            with suppress(Exception), anyio.move_on_after(5) as waiting:
                async with self.client.listen(tools_list_changed=True) as changes:
                    waiting.deadline = float("inf")
                    self.ready.set()
                    try:
                        async for _ in changes:
                            self._manager.mark_stale()
                    finally:
                        self.retire()
        self.ready.set()
        await anyio.sleep_forever()

    async def _on_notification(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._manager.mark_stale()

    async def _list_roots(self, context: Any) -> types.ListRootsResult:
        folders = [
            self._manager.config.path(root).resolve() for root in self._manager.settings.roots
        ]
        roots = [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _on_elicitation(
        self, context: Any, params: Any
    ) -> types.ElicitResult | types.ErrorData:
        """Pass a server's question to the call that caused it.

        Over stdio a question does not name its call. It is refused if several are in progress, so
        that it never reaches another user.
        """
        only = self.handlers[0] if len(self.handlers) == 1 and not self.is_modern else None
        if handler := current_handler.get(only):
            return await handler(params)
        return types.ErrorData(code=types.INVALID_REQUEST, message="Nobody can be asked now.")

    def _describe_startup_error(
        self, error: BaseException, responses: list[httpx2.Response]
    ) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, httpx2.HTTPError):
            return str(http_errors.error_for_exception("It", error.__cause__))
        if responses and not responses[-1].is_success:
            return str(http_errors.error_for_status("It", responses[-1].status_code))
        return f"It failed to start ({str(error).partition(chr(10))[0][:200]})."

    def _tool_error(self, error: MCPError, responses: list[httpx2.Response]) -> Exception:
        """Return the error that says whether the failed request may have taken effect."""
        name = self._manager.name
        if isinstance(error, ConnectionClosedError):
            self.retire()
            if isinstance(error.__cause__, httpx2.HTTPError) and not responses:
                return http_errors.error_for_exception(name, error.__cause__)
            return NoReply(f"The connection to {name} was lost before its reply.")
        posts = [response for response in responses if response.request.method == "POST"]
        status = posts[0].status_code if posts else 200
        had_session = bool(posts) and "mcp-session-id" in posts[0].request.headers
        if (had_session and status in (400, 404)) or error.code in _REJECTED_BEFORE_RUNNING:
            self.retire()
            return ServerRestarted(f"{name} has restarted: {error}")
        # A 400 or 404 can also carry a handler's own error, raised after it took effect.
        is_reply = status in (400, 404) and "json" in posts[0].headers.get("content-type", "")
        if status >= 400:
            self._manager.mark_stale()
            if not is_reply:
                return http_errors.error_for_status(name, status)
        return RemoteError(str(error))


_REJECTED_BEFORE_RUNNING = (types.UNSUPPORTED_PROTOCOL_VERSION, types.HEADER_MISMATCH)


async def _record_response(response: httpx2.Response) -> None:
    """Record the HTTP status, which the SDK hides. This hook runs in the caller's context."""
    if not response.is_redirect and len(seen := _responses.get([])) < 10:
        seen.append(response)
