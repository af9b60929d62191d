"""Runs a tool under its timeout, and records the result."""

import asyncio
import time
from contextlib import suppress

from mapae.control_flow import CallRejected
from mapae.gate.checks.rules import prepare_lookup
from mapae.gate.execution.attempt import (
    ToolAttemptError,
    as_result,
    call_once,
    read_with_retries,
    timeout_error,
)
from mapae.gate.execution.results import (
    record_question,
    record_result,
    record_success,
    retry_until_stored,
    tool_result,
)
from mapae.gate.execution.table_results import store_tables
from mapae.gate.proposal import Proposal
from mapae.journal.event_values import Status
from mapae.tools import InputNeeded, Output, ToolError

LATE_SECONDS = 900
"""How long to keep waiting for the result of a change that has timed out."""


async def execute(proposal: Proposal) -> ToolAttemptError | None:
    """Run the tool and record its result. Returns a change's error if its outcome is unknown."""
    if proposal.tool.internal:
        await _run_internal(proposal)
    elif proposal.risk == "read":
        await _run_read(proposal)
    else:
        return await send_change(proposal)
    return None


async def _run_internal(proposal: Proposal) -> None:
    """Run a handoff, a sub-agent or a question. It is part of the run, so it has no timeout."""
    output: Output | ToolError
    try:
        value = await proposal.tool.execute(proposal.real, proposal.tool_context)
        output = await store_tables(proposal, Output(value))
    except ToolError as error:
        output = error
    context, call = proposal.context, proposal.call
    status: Status = "ok" if isinstance(output, Output) else "failed"
    result = await tool_result(context, call, proposal.tool, status, "internal", output)
    await record_result(context, call, result)


async def _run_read(proposal: Proposal) -> None:
    """Run a read, and then its `fallback` tools in order if it fails."""
    context, call, started = proposal.context, proposal.call, time.monotonic()
    answered_by = proposal
    output: Output | ToolAttemptError
    try:
        output = await read_with_retries(proposal, is_result=True)
    except InputNeeded as needed:
        await record_question(context, call, proposal.tool, needed)
        return
    except ToolAttemptError as failure:
        output = failure
        for name in proposal.tool.contract.fallback:
            with suppress(CallRejected, ToolAttemptError, InputNeeded):
                other = await prepare_lookup(proposal, name, call.proposed.arguments)
                output, answered_by = await read_with_retries(other, is_result=True), other
                break
    result = await tool_result(
        context,
        call,
        answered_by.tool,
        "ok" if isinstance(output, Output) else "failed",
        "read",
        output,
        seconds=_since(started),
        answered_by="" if answered_by is proposal else answered_by.tool.name,
    )
    await record_result(context, call, result)


async def send_change(proposal: Proposal) -> ToolAttemptError | None:
    """Send a change once, after its intent. Returns the error if the outcome is unknown."""
    context = proposal.context
    seconds = context.limits.tool_seconds
    task = context.services.in_flight.start(context.log.id, _send(proposal), seconds)
    await asyncio.wait([task], timeout=seconds)
    return task.result() if task.done() and not task.cancelled() else timeout_error(proposal)


async def _send(proposal: Proposal) -> ToolAttemptError | None:
    context, call, tool, started = proposal.context, proposal.call, proposal.tool, time.monotonic()

    def is_first() -> bool:
        """An error is definite only if the call has never been resent."""
        return call.in_flight and not call.resends

    await context.journal.rollback_guard.save()
    try:
        async with asyncio.timeout(context.limits.tool_seconds + LATE_SECONDS):
            output = await as_result(proposal, await call_once(proposal))
    except TimeoutError:
        return timeout_error(proposal)
    except InputNeeded as needed:
        if is_first():
            await record_question(context, call, proposal.tool, needed)
        return ToolAttemptError(str(needed)) if call.unknown else None
    except ToolAttemptError as failure:
        if failure.definite:
            failed = await tool_result(
                context, call, tool, "failed", "execute", failure, seconds=_since(started)
            )
            await retry_until_stored(
                call, lambda: context.log.append_if_current(lambda: [failed] if is_first() else [])
            )
        return failure if call.unknown else None
    done = await tool_result(context, call, tool, "ok", "execute", output, seconds=_since(started))
    await record_success(context, call, done)
    return None


def _since(started: float) -> float:
    return round(time.monotonic() - started, 4)
