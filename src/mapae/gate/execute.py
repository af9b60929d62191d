"""Stage 8: run the tool under a timeout, and record what came of it."""

import asyncio
import time
from contextlib import suppress

from mapae.gate.allowed import stand_in
from mapae.gate.attempt import Failure, attempt, read, timed_out
from mapae.gate.flow import Refusal
from mapae.gate.results import keep_trying, outcome, record, record_question, record_success
from mapae.gate.scope import Proposal
from mapae.journal.parts import Status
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
    await record(scope, call, outcome(scope, call, proposal.tool, status, "internal", said))


async def run_read(proposal: Proposal) -> None:
    scope, call, began = proposal.scope, proposal.call, time.monotonic()
    answerer = proposal
    said: Output | Failure
    try:
        said = await read(proposal)
    except InputNeeded as needed:
        await record_question(scope, call, proposal.tool, needed)
        return
    except Failure as failure:
        said = failure
        for name in proposal.tool.contract.fallback:
            with suppress(Refusal, Failure, InputNeeded):
                other = await stand_in(proposal, name, call.proposed.arguments)
                said, answerer = await read(other), other
                break
    result = outcome(
        scope,
        call,
        answerer.tool,
        "ok" if isinstance(said, Output) else "failed",
        "read",
        said,
        seconds=_since(began),
        answered_by="" if answerer is proposal else answerer.tool.name,
    )
    await record(scope, call, result)


async def send_change(proposal: Proposal) -> Failure | None:
    """One attempt, after its intent. Returns the failure if it leaves the outcome unknown."""
    scope = proposal.scope
    seconds = scope.limits.tool_seconds
    task = scope.sending.start(scope.log.id, _send(proposal), seconds)
    await asyncio.wait([task], timeout=seconds)
    return task.result() if task.done() and not task.cancelled() else timed_out(proposal)


async def _send(proposal: Proposal) -> Failure | None:
    scope, call, tool, began = proposal.scope, proposal.call, proposal.tool, time.monotonic()

    def is_first() -> bool:
        """Only a first attempt can say that nothing happened, while there is no second."""
        return call.in_flight and not call.resends

    await scope.journal.mark.save()
    try:
        async with asyncio.timeout(scope.limits.tool_seconds + LATE_SECONDS):
            output = await attempt(proposal)
    except TimeoutError:
        return timed_out(proposal)
    except InputNeeded as needed:
        if is_first():
            await record_question(scope, call, proposal.tool, needed)
        return Failure(str(needed)) if call.unknown else None
    except Failure as failure:
        if failure.definite:
            failed = outcome(scope, call, tool, "failed", "execute", failure, seconds=_since(began))
            await keep_trying(
                call, lambda: scope.log.decide(lambda: [failed] if is_first() else [])
            )
        return failure if call.unknown else None
    done = outcome(scope, call, tool, "ok", "execute", output, seconds=_since(began))
    await record_success(scope, call, done)
    return None


def _since(began: float) -> float:
    return round(time.monotonic() - began, 4)
