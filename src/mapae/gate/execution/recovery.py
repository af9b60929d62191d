"""Recovers a change whose outcome is unknown: resends it, looks it up, or waits for a person."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import partial

from mapae.control_flow import RunSuspended
from mapae.errors import Cause
from mapae.gate.cel.evaluation import is_true
from mapae.gate.checks.rules import cel_variables, look_up
from mapae.gate.execution.attempt import ToolAttemptError
from mapae.gate.execution.execute import send_change
from mapae.gate.execution.results import gate_result, record_result, tool_result
from mapae.gate.intent import check_not_paused
from mapae.gate.proposal import Proposal
from mapae.journal.events import Resent, Waiting, now
from mapae.journal.state import Call
from mapae.run_context import RunContext
from mapae.tools import Output

RESEND_DELAYS = (0.2, 0.5, 1.0)
RESEND_WITHIN = timedelta(hours=1)
UNKNOWN = "It is not known whether this took effect. Do not repeat it."


async def recover(
    context: RunContext, call: Call, proposal: Proposal | None, cause: ToolAttemptError | None
) -> None:
    """`proposal` is None if the current config no longer produces the call that was sent."""
    paused: tuple[Waiting, ...] = ()
    if proposal:
        try:
            await _resend(proposal)
        except RunSuspended as suspended:  # resends are paused; still try to reconcile
            paused = suspended.waits
        await _reconcile(proposal)
    if call.result is None:
        if proposal and cause:
            error = ToolAttemptError(f"{UNKNOWN} ({cause})", reply=cause.reply)
            result = await tool_result(context, call, proposal.tool, "unknown", "execute", error)
        else:
            result = gate_result(call, "unknown", "execute", UNKNOWN)
        await record_result(context, call, result)
    if not call.settled:
        text = f"It is not known whether {call.proposed.tool} took effect. A person must check."
        raise RunSuspended(
            Waiting(
                call=call.id,
                reason="unknown",
                text=text,
                cause=Cause.of("wait_unknown", tool=call.proposed.tool),
            ),
            *paused,
        )


async def _resend(proposal: Proposal) -> None:
    """Send the change again under the same idempotency key, if its contract has one."""
    context, call = proposal.context, proposal.call

    def resend() -> list[Resent]:
        context.raise_if_cancelled()
        in_time = call.intent and now() - call.intent.at < RESEND_WITHIN
        # Do not resend once a person has begun to settle the outcome.
        wanted = in_time and not call.settled and not call.resolutions and not call.begun
        return [Resent(call=call.id, path=call.proposed.path)] if wanted else []

    while proposal.tool.contract.idempotency and call.resends < len(RESEND_DELAYS) and resend():
        await asyncio.sleep(RESEND_DELAYS[call.resends])
        await context.check_config(call)
        if await context.log.append_if_current(resend, guard=partial(check_not_paused, call)):
            await send_change(proposal)


async def _reconcile(proposal: Proposal) -> None:
    """Look the change up. Not finding it proves nothing, since it may still be in transit."""
    context, call, reconcile = proposal.context, proposal.call, proposal.tool.contract.reconcile
    if reconcile is None or call.settled:
        return
    more = {"call": {"id": call.id, "key": proposal.key}}
    with suppress(ToolAttemptError):
        found = await look_up(proposal, reconcile, more)
        if found and is_true(reconcile.done, cel_variables(proposal) | more | {"found": found}):
            lookup = context.tools[reconcile.tool]
            done = await tool_result(context, call, lookup, "ok", "reconcile", Output(found))
            await record_result(context, call, done)
