"""Mask a call's outcome and record it."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable

from mapae.errors import StorageError
from mapae.gate.execution.attempt import ToolAttemptError
from mapae.gate.execution.late_successes import LateSuccesses
from mapae.journal.event_values import Status
from mapae.journal.events import Asked, Event, Notice, ToolResult
from mapae.journal.state import Call
from mapae.run_context import RunContext
from mapae.tools import InputNeeded, Output, Tool
from mapae.values import Json, JsonObject

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def call_fields(call: Call) -> JsonObject:
    """The fields that every event about this call has."""
    proposed = call.proposed
    return {
        "call": call.id,
        "tool": proposed.tool,
        "source": proposed.source,
        "path": proposed.path,
    }


def gate_result(call: Call, status: Status, stage: str, text: Json, **more: Json) -> ToolResult:
    """A result in Mapae's own words."""
    step = call.proposed.step
    return ToolResult(
        **call_fields(call), step=step, status=status, stage=stage, result=text, **more
    )


def tool_result(
    scope: RunContext,
    call: Call,
    tool: Tool,
    status: Status,
    stage: str,
    said: Output | Exception,
    **more: Json,
) -> ToolResult:
    """A result in a tool's words, which an outsider may have written."""
    reply = said.reply if isinstance(said, ToolAttemptError) else None
    output = reply or (said if isinstance(said, Output) else Output(str(said)))
    value = scope.vault.mask(_adopted(scope, tool, output.value), tool.contract.fields)
    if reply:
        value = {"error": scope.vault.mask(str(said)), "reply": value}
    # A reference is stored in the clear, so it has to be an id and no personal data.
    is_id = re.fullmatch(r"[\w.:-]{1,128}", output.reference, re.ASCII)
    if is_id and scope.vault.mask(output.reference) == output.reference:
        more["reference"] = output.reference
    more |= {"shown": scope.shorten(call.id, value), "images": output.images}
    return gate_result(
        call, status, stage, value, trusted=tool.contract.trusted, worked=scope.worked(), **more
    )


def _adopted(scope: RunContext, tool: Tool, value: Json) -> Json:
    return scope.vault.adopt(value, tool.source) if tool.remote else value


async def record_result(scope: RunContext, call: Call, result: ToolResult) -> None:
    """For the run's owner. A late result or a person may have settled the call first."""
    await scope.log.append_if_current(lambda: [] if call.settled else [result])


async def record_question(scope: RunContext, call: Call, tool: Tool, needed: InputNeeded) -> None:
    text = scope.vault.mask(_adopted(scope, tool, str(needed)))
    question = Asked(
        call=call.id, path=call.proposed.path, text=text, state=needed.state, begun=needed.begun
    )
    await scope.log.append_if_current(lambda: [] if call.result else [question])


async def retry_until_stored(
    call: Call, write: Callable[[], Awaitable[list[Event]]]
) -> list[Event]:
    """A known outcome is not given up on while the process lives."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return await write()
        except StorageError as error:
            if pause == _FIRST_PAUSE:
                text = "The result of call %s cannot be recorded yet. Keep this process up. %s"
                logging.getLogger("mapae").error(text, call.id, error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)


async def record_success(scope: RunContext, call: Call, result: ToolResult) -> None:
    """A change that succeeded is recorded however late, and whoever owns the run by then."""
    log = scope.log

    def success() -> list[Event]:
        if call.result and call.result.status == "ok":
            return []
        late = call.result is not None or log.epoch is None
        events: list[Event] = [result.model_copy(update={"late": late})]
        if call.settled:
            text = f"{result.tool} was settled as not done, but it did succeed."
            events.append(Notice(kind="late_success", call=call.id, text=text))
        return events

    recorded = await retry_until_stored(
        call, lambda: log.append_if_current(success, as_owner=False)
    )
    if recorded and getattr(recorded[0], "late", False):
        scope.in_flight.wake(log.id)
    if any(isinstance(event, Notice) for event in recorded):
        await LateSuccesses(scope.journal).add(log.state, call)
