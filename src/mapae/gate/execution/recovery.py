"""A change with an intent and no result. Only a success, a lookup or a person settles it."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import partial

from mapae.control_flow import RunSuspended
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

RESEND_PAUSES = (0.2, 0.5, 1.0)
RESEND_WITHIN = timedelta(hours=1)
UNKNOWN = "It is not known whether this took effect. Do not repeat it."


async def recover(
    scope: RunContext, call: Call, proposal: Proposal | None, cause: ToolAttemptError | None
) -> None:
    """`proposal` is None where today's config no longer gives the call that was sent."""
    paused: tuple[Waiting, ...] = ()
    if proposal:
        try:
            await _resend(proposal)
        except RunSuspended as parked:  # the outcome is no less unknown for the pause
            paused = parked.waits
        await _reconcile(proposal)
    if call.result is None:
        if proposal and cause:
            said = ToolAttemptError(f"{UNKNOWN} ({cause})", reply=cause.reply)
            result = tool_result(scope, call, proposal.tool, "unknown", "execute", said)
        else:
            result = gate_result(call, "unknown", "execute", UNKNOWN)
        await record_result(scope, call, result)
    if not call.settled:
        text = f"It is not known whether {call.proposed.tool} took effect. A person must check."
        raise RunSuspended(Waiting(call=call.id, reason="unknown", text=text), *paused)


async def _resend(proposal: Proposal) -> None:
    scope, call = proposal.scope, proposal.call

    def resend() -> list[Resent]:
        scope.stop_if_cancelled()
        in_time = call.intent and now() - call.intent.at < RESEND_WITHIN
        # Once a person has begun to settle it, their word is not overtaken by a new attempt.
        wanted = in_time and not call.settled and not call.resolutions and not call.begun
        return [Resent(call=call.id, path=call.proposed.path)] if wanted else []

    while proposal.tool.contract.idempotency and call.resends < len(RESEND_PAUSES) and resend():
        await asyncio.sleep(RESEND_PAUSES[call.resends])
        await scope.check_config(call)
        if await scope.log.append_if_current(resend, guard=partial(check_not_paused, call)):
            await send_change(proposal)


async def _reconcile(proposal: Proposal) -> None:
    """Not found proves nothing, since the request may still be on its way."""
    scope, call, reconcile = proposal.scope, proposal.call, proposal.tool.contract.reconcile
    if reconcile is None or call.settled:
        return
    more = {"call": {"id": call.id, "key": proposal.key}}
    with suppress(ToolAttemptError):
        found = await look_up(proposal, reconcile, more)
        if found and is_true(reconcile.done, cel_variables(proposal) | more | {"found": found}):
            lookup = scope.tools[reconcile.tool]
            done = tool_result(scope, call, lookup, "ok", "reconcile", Output(found))
            await record_result(scope, call, done)
