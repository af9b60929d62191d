"""Stage 8: run the tool under a timeout, and record what came of it."""

import asyncio
import time
from contextlib import suppress

from mapae.control_flow import CallRejected
from mapae.gate.checks.rules import prepare_lookup
from mapae.gate.execution.attempt import (
    ToolAttemptError,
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
from mapae.gate.proposal import Proposal
from mapae.journal.event_values import Status
from mapae.tools import InputNeeded, Output, ToolError

LATE_SECONDS = 900
"""How long a change that has timed out is still listened to."""


async def run_internal(proposal: Proposal) -> None:
    """A handoff, a sub-agent or a question. It is part of the run, so it has no timeout."""
    said: Output | ToolError
    try:
        said = Output(await proposal.tool.execute(proposal.real, proposal.context))
    except ToolError as error:
        said = error
    scope, call = proposal.scope, proposal.call
    status: Status = "ok" if isinstance(said, Output) else "failed"
    await record_result(
        scope, call, tool_result(scope, call, proposal.tool, status, "internal", said)
    )


async def run_read(proposal: Proposal) -> None:
    scope, call, began = proposal.scope, proposal.call, time.monotonic()
    answerer = proposal
    said: Output | ToolAttemptError
    try:
        said = await read_with_retries(proposal)
    except InputNeeded as needed:
        await record_question(scope, call, proposal.tool, needed)
        return
    except ToolAttemptError as failure:
        said = failure
        for name in proposal.tool.contract.fallback:
            with suppress(CallRejected, ToolAttemptError, InputNeeded):
                other = await prepare_lookup(proposal, name, call.proposed.arguments)
                said, answerer = await read_with_retries(other), other
                break
    result = tool_result(
        scope,
        call,
        answerer.tool,
        "ok" if isinstance(said, Output) else "failed",
        "read",
        said,
        seconds=_since(began),
        answered_by="" if answerer is proposal else answerer.tool.name,
    )
    await record_result(scope, call, result)


async def send_change(proposal: Proposal) -> ToolAttemptError | None:
    """One attempt, after its intent. Returns the failure if it leaves the outcome unknown."""
    scope = proposal.scope
    seconds = scope.limits.tool_seconds
    task = scope.in_flight.start(scope.log.id, _send(proposal), seconds)
    await asyncio.wait([task], timeout=seconds)
    return task.result() if task.done() and not task.cancelled() else timeout_error(proposal)


async def _send(proposal: Proposal) -> ToolAttemptError | None:
    scope, call, tool, began = proposal.scope, proposal.call, proposal.tool, time.monotonic()

    def is_first() -> bool:
        """Only a first attempt can say that nothing happened, while there is no second."""
        return call.in_flight and not call.resends

    await scope.journal.rollback_guard.save()
    try:
        async with asyncio.timeout(scope.limits.tool_seconds + LATE_SECONDS):
            output = await call_once(proposal)
    except TimeoutError:
        return timeout_error(proposal)
    except InputNeeded as needed:
        if is_first():
            await record_question(scope, call, proposal.tool, needed)
        return ToolAttemptError(str(needed)) if call.unknown else None
    except ToolAttemptError as failure:
        if failure.definite:
            failed = tool_result(
                scope, call, tool, "failed", "execute", failure, seconds=_since(began)
            )
            await retry_until_stored(
                call, lambda: scope.log.append_if_current(lambda: [failed] if is_first() else [])
            )
        return failure if call.unknown else None
    done = tool_result(scope, call, tool, "ok", "execute", output, seconds=_since(began))
    await record_success(scope, call, done)
    return None


def _since(began: float) -> float:
    return round(time.monotonic() - began, 4)
