"""A kept connection to one server, and what its failures say about a request's effect."""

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
from mapae.sources.mcp.transports import over_http, over_stdio
from mapae.tools import NoReply, RemoteError, Unreachable

T = TypeVar("T")
Asker = Callable[[Any], Awaitable[types.ElicitResult]]

_responses: ContextVar[list[httpx2.Response]] = ContextVar("responses")
asker: ContextVar[Asker] = ContextVar("asker")
"""Takes an older server's question for the call that this task is making."""

# The SDK logs tracebacks that quote a server's messages.
logging.getLogger("mcp.client").propagate = False
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class Renewed(Unreachable):
    """The server restarted, and refused the request unread."""


class ConnectionManager:
    """Keeps one good connection. A doubtful one is replaced, and closes when its calls end."""

    def __init__(self, name: str, config: Config, outdated: Callable[[], None]) -> None:
        self.name, self.config, self.outdated = name, config, outdated
        settings = config.sources[name].mcp
        assert settings
        self.settings = settings
        self.open_calls: dict[str, Any] = {}
        self._connections: list[McpConnection] = []

    @asynccontextmanager
    async def connection(self) -> AsyncIterator["McpConnection"]:
        self._connections = [c for c in self._connections if not c.task.done()]
        if not self._connections or self._connections[-1].retired:
            self._connections.append(McpConnection(self))
        connection = self._connections[-1]
        connection.users += 1
        try:
            await connection.ready.wait()
            if connection.problem:
                raise Unreachable(connection.problem)
            yield connection
        finally:
            connection.users -= 1
            connection.close_if_spent()

    async def renewing(self, work: Callable[[], Awaitable[T]]) -> T:
        with suppress(Renewed):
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

    def __init__(self, link: ConnectionManager) -> None:
        self._link = link
        self.ready = asyncio.Event()
        self.problem = ""
        self.retired = False
        self.users = 0
        self.askers: list[Asker] = []
        self._complaints: deque[str] = deque(maxlen=1)
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + link.settings.seconds)
        # The SDK's task groups must be left by the task that entered them.
        self.task = asyncio.create_task(self._hold(), context=Context())

    @property
    def is_modern(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        responses: list[httpx2.Response] = []
        _responses.set(responses)
        try:
            return await request()
        except MCPError as error:
            raise self._fault(error, responses) from error
        except asyncio.CancelledError:
            self.retire()  # it may hang
            raise

    def retire(self) -> None:
        if not self.retired:
            self.retired = True
            self._link.outdated()
        self.close_if_spent()

    def close_if_spent(self) -> None:
        if self.retired and not self.users:
            self.close()

    def close(self) -> None:
        self.retired = True
        self._scope.cancel()

    async def _hold(self) -> None:
        responses: list[httpx2.Response] = []
        token = _responses.set(responses)
        problem = f"It did not answer within {self._link.settings.seconds:g} s."
        try:
            with self._scope:
                async with self._client() as self.client:
                    _responses.reset(token)
                    self._scope.deadline = float("inf")
                    await self._follow_changes()
        except Exception as error:
            problem = self._why_not(error, responses)
        if not self.ready.is_set():
            await asyncio.sleep(0.05)  # for the last words of a process that died
            self.problem = problem + "".join(f" It said: {line!a}" for line in self._complaints)
        self.retire()
        self.ready.set()

    def _client(self) -> Client:
        config, settings = self._link.config, self._link.settings
        return Client(
            over_http(config, config.sources[self._link.name], settings.url, _saw)
            if settings.url
            else over_stdio(config, settings, self.retire, self._complaints),
            client_info=types.Implementation(name="mapae", version=version("mapae")),
            message_handler=self._notified,
            list_roots_callback=self._roots if settings.roots else None,
            elicitation_callback=self._asked,
            elicitation_capabilities=types.ElicitationCapability(),
            validate_tool_results=False,  # a change that was done must not turn into a failure
            cache=None,
        )

    async def _follow_changes(self) -> None:
        tools = self.client.server_capabilities.tools
        if self.is_modern and tools and tools.list_changed:
            with suppress(Exception), anyio.move_on_after(5) as waiting:
                async with self.client.listen(tools_list_changed=True) as changes:
                    waiting.deadline = float("inf")
                    self.ready.set()
                    try:
                        async for _ in changes:
                            self._link.outdated()
                    finally:
                        self.retire()
        self.ready.set()
        await anyio.sleep_forever()

    async def _notified(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._link.outdated()

    async def _roots(self, context: Any) -> types.ListRootsResult:
        folders = [self._link.config.path(root).resolve() for root in self._link.settings.roots]
        roots = [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _asked(self, context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        """Over stdio a question names no call, and must never reach another call's user."""
        only = self.askers[0] if len(self.askers) == 1 and not self.is_modern else None
        if ask := asker.get(only):
            return await ask(params)
        return types.ErrorData(code=types.INVALID_REQUEST, message="Nobody can be asked now.")

    def _why_not(self, error: BaseException, responses: list[httpx2.Response]) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, httpx2.HTTPError):
            return str(http_errors.error_for_exception("It", error.__cause__))
        if responses and not responses[-1].is_success:
            return str(http_errors.error_for_status("It", responses[-1].status_code))
        return f"It failed to start ({str(error).partition(chr(10))[0][:200]})."

    def _fault(self, error: MCPError, responses: list[httpx2.Response]) -> Exception:
        name = self._link.name
        if isinstance(error, ConnectionClosedError):
            self.retire()
            if isinstance(error.__cause__, httpx2.HTTPError) and not responses:
                return http_errors.error_for_exception(name, error.__cause__)
            return NoReply(f"The connection to {name} was lost before its reply.")
        posts = [response for response in responses if response.request.method == "POST"]
        status = posts[0].status_code if posts else 200
        had_session = bool(posts) and "mcp-session-id" in posts[0].request.headers
        if (had_session and status in (400, 404)) or error.code in _REFUSED_UNREAD:
            self.retire()
            return Renewed(f"{name} has restarted: {error}")
        # These two also carry a handler's own error, which may have come after its effect.
        is_reply = status in (400, 404) and "json" in posts[0].headers.get("content-type", "")
        if status >= 400:
            self._link.outdated()
            if not is_reply:
                return http_errors.error_for_status(name, status)
        return RemoteError(str(error))


_REFUSED_UNREAD = (types.UNSUPPORTED_PROTOCOL_VERSION, types.HEADER_MISMATCH)


async def _saw(response: httpx2.Response) -> None:
    """The SDK hides HTTP statuses, but it sends each request in its caller's context."""
    if not response.is_redirect and len(seen := _responses.get([])) < 10:
        seen.append(response)
