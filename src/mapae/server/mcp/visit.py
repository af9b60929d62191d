"""Who is behind an MCP request, and how a failure gets back to them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext

from mapae.server.desk import Desk
from mapae.server.failures import failure_of

Result = TypeVar("Result")
Context = ServerRequestContext[Any, Any]


@dataclass(frozen=True)
class Visit:
    desk: Desk
    agent: str
    """Whose tools are offered."""


Finder = Callable[[Context], Visit]


def handler(
    find: Finder, answer: Callable[[Visit, Any], Awaitable[Result]]
) -> Callable[[Context, Any], Awaitable[Result]]:
    async def handle(context: Context, params: Any) -> Result:
        try:
            return await answer(find(context), params)
        except MCPError:
            raise
        except Exception as error:
            failure = failure_of(error)
            code = types.INVALID_PARAMS if failure.status in (400, 404) else types.INTERNAL_ERROR
            raise MCPError(code, failure.message) from None

    return handle
