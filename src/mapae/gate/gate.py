"""The gate. Every call, from every pattern, source and front end, passes `pass_call`."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from mapae.gate.allowed import check_allowed
from mapae.gate.approval import check_alive, check_approved, keep_waiting
from mapae.gate.attempt import Failure
from mapae.gate.caps import check_cap
from mapae.gate.complete import complete
from mapae.gate.execute import run_internal, run_read, send_change
from mapae.gate.flow import Failed, Parked, Refusal, Stale
from mapae.gate.intent import commit_intent
from mapae.gate.listed import check_listed
from mapae.gate.provenance import check_grounded
from mapae.gate.repeats import check_not_denied, check_repeats, first_result, identify
from mapae.gate.results import record, verdict
from mapae.gate.scope import Proposal, Scope
from mapae.gate.unknown import UNKNOWN, recover
from mapae.gate.valid import check_valid
from mapae.journal.events import ToolResult, Waiting
from mapae.journal.state import Call
from mapae.tools import NeedsReassessment, NoProgress, Tool, ToolError


async def pass_call(scope: Scope, call: Call, listed: Mapping[str, Tool]) -> ToolResult:
    """Take a call from wherever the journal says it is to its result, or park the run."""
    cause = None
    while not call.settled:
        scope.stop_if_cancelled()
        if call.unknown:
            await recover(scope, call, _as_sent(scope, call, listed), cause)
            continue
        try:
            cause = await _stages(scope, call, listed)
        except Refusal as refusal:
            await _refuse(scope, call, refusal)
        except (Stale, NeedsReassessment):
            continue
    assert call.result
    return call.result


async def refuse_if_invalid(scope: Scope, call: Call, listed: Mapping[str, Tool]) -> None:
    """Stages 1 to 3 in advance, so that no change runs from a reply that has a malformed one."""
    if not (call.result or call.approval or call.intent):
        try:
            _proposal(scope, call, listed)
        except Refusal as refusal:
            await _refuse(scope, call, refusal)


async def _refuse(scope: Scope, call: Call, refusal: Refusal) -> None:
    reason = scope.vault.mask(str(refusal))
    if call.begun:
        await record(scope, call, verdict(call, "unknown", refusal.stage, f"{UNKNOWN} ({reason})"))
    else:
        await record(scope, call, verdict(call, refusal.status, refusal.stage, reason))


async def _stages(scope: Scope, call: Call, listed: Mapping[str, Tool]) -> Failure | None:
    """An approved call comes through here again, so stages 1 to 5 see today's facts."""
    expires = await check_alive(scope, call)
    changes = call.proposed.risk != "read" or bool(call.approval)
    await scope.check_config(call, changes=changes)
    if changes:
        await _check_requester(scope)
    proposal = _proposal(scope, call, listed)  # 1 to 3
    tool, proposal.expires = proposal.tool, expires
    if not tool.internal and (question := scope.state.open_question(call.id)):
        raise Parked(Waiting(call=call.id, reason="question", text=question.asked.text))
    await _assess(proposal)
    await keep_waiting(proposal)
    if proposal.risk != "read":
        check_not_denied(proposal)
        check_grounded(proposal)

    identify(proposal)
    if first := await first_result(proposal):  # before the rules, which that call may have undone
        more = {"repeat_of": first.call, "shown": first.shown}
        await record(scope, call, verdict(call, "ok", "repeat", first.result, **more))
        return None
    await check_allowed(proposal)  # 4
    proposal.earlier = await check_repeats(proposal)  # 5
    await check_cap(proposal)

    approvers = await check_approved(proposal)  # 6
    if tool.internal:
        await run_internal(proposal)
        return None
    if proposal.risk != "read" or proposal.cap:
        await commit_intent(proposal, approvers)  # 7
    if proposal.risk != "read":
        return await send_change(proposal)  # 8
    await run_read(proposal)
    return None


def _proposal(scope: Scope, call: Call, listed: Mapping[str, Tool]) -> Proposal:
    tool = check_listed(call.proposed.tool, listed, scope.tools, scope.user)
    proposal = complete(scope, call, tool, call.proposed.arguments)
    check_valid(tool, proposal.arguments)
    return proposal


def _as_sent(scope: Scope, call: Call, listed: Mapping[str, Tool]) -> Proposal | None:
    """The key covers the contract and the arguments, so an equal key means the same request."""
    with suppress(Refusal):
        proposal = _proposal(scope, call, listed)
        if call.intent and call.intent.key == proposal.key:
            return proposal
    return None


async def _check_requester(scope: Scope) -> None:
    if await scope.people.has_left(scope.state.started):
        raise Refusal("denied", "listed", "The requester was removed or revoked. Nothing was done.")
    scope.user = await scope.people.get(scope.user.id)
    if scope.user.tenant != scope.state.started.tenant:
        raise Refusal("denied", "listed", "The user no longer belongs to this tenant.")


async def _assess(proposal: Proposal) -> None:
    if proposal.tool.assess is None:
        return
    try:
        async with asyncio.timeout(proposal.scope.limits.tool_seconds):
            proposal.assessment = await proposal.tool.assess(proposal.real, proposal.context)
    except ToolError as error:
        raise Refusal("invalid", "valid", str(error)) from None
    except NoProgress as error:
        raise Failed("loop", str(error)) from None
    except Exception as error:
        reason = f"What this would do could not be checked ({type(error).__name__})."
        raise Refusal("denied", "allowed", reason) from error
