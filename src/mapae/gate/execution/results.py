"""Builds, masks and records the result events of calls."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mapae.errors import StorageError
from mapae.gate.execution.attempt import ToolAttemptError
from mapae.gate.execution.late_successes import LateSuccesses
from mapae.gate.execution.truncation import first_page
from mapae.journal.event_values import Stage, Status
from mapae.journal.events import Asked, Event, Notice, ToolResult
from mapae.journal.state import Call
from mapae.json_paths import select_fields, with_value
from mapae.run_context import RunContext
from mapae.tools import InputNeeded, Output, Tool
from mapae.values import Json, JsonObject, parse_json

_FIRST_DELAY, _MAX_DELAY = 0.1, 2.0


def call_fields(call: Call) -> JsonObject:
    """Return the fields that every event about this call has."""
    proposed = call.proposed
    return {
        "call": call.id,
        "tool": proposed.tool,
        "source": proposed.source,
        "path": proposed.path,
    }


def gate_result(call: Call, status: Status, stage: Stage, text: Json, **more: Json) -> ToolResult:
    """Build a result whose text comes from Mapae, and is therefore trusted."""
    step = call.proposed.step
    return ToolResult(
        **call_fields(call), step=step, status=status, stage=stage, result=text, **more
    )


async def tool_result(
    context: RunContext,
    call: Call,
    tool: Tool,
    status: Status,
    stage: Stage,
    received: Output | Exception,
    **more: Json,
) -> ToolResult:
    """Build a masked result from a tool's output, which may hold untrusted text."""
    reply = received.reply if isinstance(received, ToolAttemptError) else None
    output = reply or (received if isinstance(received, Output) else Output(str(received)))

    def masked_fields() -> JsonObject:
        value = _masked_value(context, tool, output, is_reply=bool(reply) or output is received)
        if reply:
            value = {"error": context.vault.mask(str(received)), "reply": value}
        return {"text": value, "shown": first_page(context.state, call.id, value)}

    more |= await context.vault.run([output.value, *output.summaries.values()], masked_fields)
    # A reference is stored unencrypted, so keep it only if it is an id and not personal data.
    is_id = re.fullmatch(r"[\w.:-]{1,128}", output.reference, re.ASCII)
    if is_id and context.vault.mask(output.reference) == output.reference:
        more["reference"] = output.reference
    if output.stored:
        more["stored"] = output.stored
    if stage == "read" and context.services.config_version != context.state.started.config:
        more["config"] = context.services.config_version
    return gate_result(
        call,
        status,
        stage,
        images=output.images,
        trusted=tool.contract.trusted,
        worked=context.budget.elapsed_seconds(),
        **more,
    )


def _masked_value(context: RunContext, tool: Tool, output: Output, *, is_reply: bool) -> Json:
    # `store_tables` has already adopted the placeholders of a result that had tables.
    value = output.value if output.summaries else _adopt_placeholders(context, tool, output.value)
    value = context.vault.mask(value, tool.contract.fields)
    if tool.contract.result and is_reply:
        value = _listed_fields(tool, value)  # after masking, which needs the fields around them
    for path, summary in output.summaries.items():
        value = with_value(value, list(map(context.vault.mask, path)), summary)
    return value


def _listed_fields(tool: Tool, result: Json) -> Json:
    """Keep only the fields that the contract's `result` lists."""
    if isinstance(result, str):
        with suppress(ValueError, RecursionError):
            result = parse_json(result)
    kept = select_fields(result, tool.contract.result or ())
    if kept or not result:
        return kept
    logging.getLogger("mapae").warning("%s returned none of the fields in `result`.", tool.name)
    return "The tool replied, but with none of the fields that may be shown."


def _adopt_placeholders(context: RunContext, tool: Tool, value: Json) -> Json:
    return context.vault.adopt(value, tool.source) if tool.remote else value


async def record_result(context: RunContext, call: Call, result: ToolResult) -> None:
    """Record the result, unless a late result or a person has settled the call first."""
    await context.log.append_if_current(lambda: [] if call.settled else [result])


async def record_question(context: RunContext, call: Call, tool: Tool, needed: InputNeeded) -> None:
    text = await context.vault.amask(_adopt_placeholders(context, tool, str(needed)))
    question = Asked(
        call=call.id, path=call.proposed.path, text=text, state=needed.state, begun=needed.begun
    )
    await context.log.append_if_current(lambda: [] if call.result else [question])


async def retry_until_stored(
    call: Call, write: Callable[[], Awaitable[list[Event]]]
) -> list[Event]:
    """Retry a journal write for as long as the process lives, so a known result is not lost."""
    delay = _FIRST_DELAY
    while True:
        try:
            return await write()
        except StorageError as error:
            if delay == _FIRST_DELAY:
                text = "The result of call %s cannot be recorded yet. Keep this process up. %s"
                logging.getLogger("mapae").error(text, call.id, error)
            await asyncio.sleep(delay)
            delay = min(delay * 2, _MAX_DELAY)


async def record_success(context: RunContext, call: Call, result: ToolResult) -> None:
    """Record a successful change, however late it is and whichever process owns the run."""
    log = context.log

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
        context.services.in_flight.wake(log.id)
    if any(isinstance(event, Notice) for event in recorded):
        await LateSuccesses(context.journal).add(log.state, call)
