"""Lists and calls tools over MCP. Each call is its own run, and passes through the gate."""

import asyncio
from contextlib import suppress

from mcp import types

from mapae.agents.history import result_message
from mapae.errors import Busy, NotFound, UsageError
from mapae.gate.display import full_receipts
from mapae.journal.journal import call_id, run_of
from mapae.journal.state import RunState
from mapae.privacy.vault import admit_placeholders
from mapae.server.responses import ServiceUnavailable
from mapae.server.service import UserService
from mapae.threads import is_large, offload
from mapae.tools import Tool
from mapae.values import JsonObject

CHECK_CALL = "mapae_check_call"
WAIT_SECONDS = 25
"""Shorter than common client timeouts, so that the client always learns the call's id."""
MAX_STRUCTURED_CHARACTERS = 200_000
"""A larger object is sent only as text. The SDK would copy it several times on the event loop."""

_CHECK_TOOL = types.Tool(
    name=CHECK_CALL,
    description="Get the outcome of an earlier call that was waiting. It never runs a call twice.",
    input_schema={
        "type": "object",
        "properties": {"call": {"type": "string", "description": "The id of that call."}},
        "required": ["call"],
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)


async def list_tools(service: UserService, agent: str, params: object) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[*map(_to_mcp_tool, await service.tools(agent)), _CHECK_TOOL]
    )


async def call_tool(
    service: UserService, agent: str, params: types.CallToolRequestParams
) -> types.CallToolResult:
    arguments = params.arguments or {}
    try:
        if params.name == CHECK_CALL:
            run = await _run_of_call(service, str(arguments.get("call", "")))
        else:
            # One conversation per credential, so that placeholders work across calls.
            conversation = await service.conversation_for("mcp", service.caller.credential)
            run, _ = await service.call(
                params.name, arguments, agent=agent, conversation=conversation
            )
    except (Busy, NotFound) as error:
        return _error_result(str(error), {"status": "denied"})
    with suppress(TimeoutError, ServiceUnavailable):
        async with asyncio.timeout(WAIT_SECONDS):
            await service.wait(run)
    state = await service.own_state(run)
    return await offload(state.ending, _result, service, state)


def _to_mcp_tool(tool: Tool) -> types.Tool:
    spec = admit_placeholders(tool.spec)
    hints = types.ToolAnnotations(
        read_only_hint=not tool.changes, destructive_hint=tool.risk not in ("read", "write")
    )
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=spec.parameters,
        annotations=hints,
    )


async def _run_of_call(service: UserService, call: str) -> str:
    runtime = service.app_state.runtime
    with suppress(NotFound):
        if (await service.own_state(run := run_of(call))).started.only_call:
            await runtime.wake_if_due(run)  # over stdio, no background job would resume it
            return run
    raise NotFound(f"There is no call {call[:100]!r}.")


def _result(service: UserService, state: RunState) -> types.CallToolResult:
    run = state.started.run
    call = state.calls.get(id := call_id(run, 1))
    if not (call and call.result and (call.settled or state.ending)):
        if state.ending:
            return _error_result(
                getattr(state.ending, "message", ""), {"status": "denied", "call": id}
            )
        return _pending_result(service, state, id)
    result = call.result
    if (result.status, result.stage) == ("invalid", "listed"):
        raise UsageError(result.result)
    content: list[types.ContentBlock] = [
        types.TextContent(text=result_message(call, result).content),
        *(types.ImageContent(data=i.data, mime_type=i.media_type) for i in result.images),
    ]
    is_object = result.status == "ok" and isinstance(result.result, dict)
    is_object = is_object and not is_large(result.result, MAX_STRUCTURED_CHARACTERS)
    meta: JsonObject = {"mapae/call": id, "mapae/status": result.status}
    for receipt in full_receipts(state):
        meta["mapae/receipt"] = receipt.to_json()
    return types.CallToolResult(
        content=content,
        structured_content=result.result if is_object else None,
        is_error=result.status != "ok",
        _meta=meta,
    )


def _pending_result(service: UserService, state: RunState, call: str) -> types.CallToolResult:
    """Report an unfinished call as an error, so that no client assumes the change was made."""
    facts = {"status": "running", "call": call}
    text = f"Call {call} is still running."
    for wait in state.waiting:
        facts |= {"status": "waiting", "reason": wait.reason}
        where = (
            service.app_state.link(wait.run)
            if service.app_state.url
            else "Mapae's console or command line"
        )
        text = f"Call {call} waits for a person, at {where}. {wait.text} You cannot do it for them."
    again = f'Do not send it again. For its outcome, call {CHECK_CALL} with {{"call": "{call}"}}.'
    return _error_result(f"{text} {again}", facts)


def _error_result(text: str, facts: JsonObject) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text=f"{facts['status']}: {text}")],
        is_error=True,
        _meta={f"mapae/{name}": value for name, value in facts.items()},
    )
