"""The gate. Every call, from every pattern, source and front end, passes `process_call`."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from mapae.control_flow import CallRejected, Failed, RunAborted, RunSuspended, StaleCheck
from mapae.gate.approvals.card import check_not_premature
from mapae.gate.approvals.requests import check_alive, check_approved, keep_waiting
from mapae.gate.checks.arguments import resolve_arguments, validate_arguments
from mapae.gate.checks.caps import check_cap
from mapae.gate.checks.duplicates import (
    check_duplicates,
    check_not_denied,
    identify,
    replayable_result,
)
from mapae.gate.checks.rules import check_listed, check_rules
from mapae.gate.execution.attempt import ToolAttemptError
from mapae.gate.execution.execute import run_internal, run_read, send_change
from mapae.gate.execution.recovery import UNKNOWN, recover
from mapae.gate.execution.results import gate_result, record_result
from mapae.gate.intent import audited_arguments, commit_intent
from mapae.gate.proposal import Proposal
from mapae.journal import events as ev
from mapae.journal.events import ToolResult, Waiting
from mapae.journal.journal import call_id
from mapae.journal.state import Call
from mapae.messages import ToolCall
from mapae.run_context import RunContext
from mapae.tools import NeedsReassessment, NoProgress, Tool, ToolError


async def process_call(scope: RunContext, call: Call, listed: Mapping[str, Tool]) -> ToolResult:
    """Take a call from wherever the journal says it is to its result, or park the run."""
    cause = None
    while not call.settled:
        scope.stop_if_cancelled()
        if call.unknown:
            await recover(scope, call, _as_sent(scope, call, listed), cause)
            continue
        try:
            cause = await _stages(scope, call, listed)
        except CallRejected as refusal:
            await _refuse(scope, call, refusal)
        except (StaleCheck, NeedsReassessment):
            continue
    assert call.result
    return call.result


async def reject_if_invalid(scope: RunContext, call: Call, listed: Mapping[str, Tool]) -> None:
    """Stages 1 to 3 in advance, so that no change runs from a reply that has a malformed one."""
    if not (call.result or call.approval or call.intent):
        try:
            _proposal(scope, call, listed)
        except CallRejected as refusal:
            await _refuse(scope, call, refusal)


async def _refuse(scope: RunContext, call: Call, refusal: CallRejected) -> None:
    reason = scope.vault.mask(str(refusal))
    if call.begun:
        await record_result(
            scope, call, gate_result(call, "unknown", refusal.stage, f"{UNKNOWN} ({reason})")
        )
    else:
        await record_result(scope, call, gate_result(call, refusal.status, refusal.stage, reason))


async def _stages(
    scope: RunContext, call: Call, listed: Mapping[str, Tool]
) -> ToolAttemptError | None:
    """An approved call comes through here again, so stages 1 to 5 see today's facts."""
    expires = await check_alive(scope, call)
    changes = call.proposed.risk != "read" or bool(call.approval)
    await scope.check_config(call, changes=changes)
    if changes:
        await _check_requester(scope)
    proposal = _proposal(scope, call, listed)  # 1 to 3
    tool, proposal.expires = proposal.tool, expires
    if not tool.internal and (question := scope.state.open_question(call.id)):
        raise RunSuspended(Waiting(call=call.id, reason="question", text=question.asked.text))
    await _assess(proposal)
    await keep_waiting(proposal)
    if proposal.risk != "read":
        check_not_denied(proposal)
        check_not_premature(proposal)

    identify(proposal)
    if first := await replayable_result(
        proposal
    ):  # before the rules, which that call may have undone
        more = {"repeat_of": first.call, "shown": first.shown}
        await record_result(scope, call, gate_result(call, "ok", "repeat", first.result, **more))
        return None
    await check_rules(proposal)  # 4
    proposal.earlier = await check_duplicates(proposal)  # 5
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


def _proposal(scope: RunContext, call: Call, listed: Mapping[str, Tool]) -> Proposal:
    tool = check_listed(call.proposed.tool, listed, scope.tools, scope.user)
    proposal = resolve_arguments(scope, call, tool, call.proposed.arguments)
    validate_arguments(tool, proposal.arguments)
    return proposal


def _as_sent(scope: RunContext, call: Call, listed: Mapping[str, Tool]) -> Proposal | None:
    """The key covers the contract and the arguments, so an equal key means the same request."""
    with suppress(CallRejected):
        proposal = _proposal(scope, call, listed)
        if call.intent and call.intent.key == proposal.key:
            return proposal
    return None


async def _check_requester(scope: RunContext) -> None:
    if await scope.people.has_left(scope.state.started):
        raise CallRejected(
            "denied", "listed", "The requester was removed or revoked. Nothing was done."
        )
    scope.user = await scope.people.get(scope.user.id)
    if scope.user.tenant != scope.state.started.tenant:
        raise CallRejected("denied", "listed", "The user no longer belongs to this tenant.")


async def _assess(proposal: Proposal) -> None:
    if proposal.tool.assess is None:
        return
    try:
        async with asyncio.timeout(proposal.scope.limits.tool_seconds):
            proposal.assessment = await proposal.tool.assess(proposal.real, proposal.context)
    except ToolError as error:
        raise CallRejected("invalid", "valid", str(error)) from None
    except NoProgress as error:
        raise Failed("loop", str(error)) from None
    except Exception as error:
        reason = f"What this would do could not be checked ({type(error).__name__})."
        raise CallRejected("denied", "allowed", reason) from error


T = TypeVar("T")

MAX_CALLS = 64
"""In one reply. Past that, all its changes are sent back, and the reads after it."""


def call_events(
    scope: RunContext,
    path: ev.Path,
    name: str,
    step: int,
    calls: Sequence[ToolCall],
    listed: Mapping[str, Tool],
) -> list[ev.Event]:
    """The events for these calls, which are masked already."""
    tools = [listed.get(call.name) or scope.tools.get(call.name) for call in calls]
    return [
        ev.ToolCalled(
            call=call_id(scope.log.id, number),
            path=path,
            name=name,
            step=step,
            tool=call.name,
            model_id=call.id,
            arguments=call.arguments,
            problem=call.problem,
            source=tool.source if tool else "",
            risk=tool.risk if tool else "",
            audited=audited_arguments(scope, tool, call.arguments) if tool else {},
        )
        for number, (call, tool) in enumerate(
            zip(calls, tools, strict=True), len(scope.state.calls) + 1
        )
    ]


async def reject_calls(
    scope: RunContext, calls: Sequence[Call], refuse: Mapping[str, str | CallRejected]
) -> None:
    """Record the results of the calls that never reach the gate."""
    refused = []
    # Each acts on something live, which the one before it would have changed.
    live = [c for c in calls if (tool := scope.tools.get(c.proposed.tool)) and tool.assess]
    for position, call in enumerate(calls):
        is_over = position >= MAX_CALLS or (call.is_change and len(calls) > MAX_CALLS)
        too_many = f"Not run. Send at most {MAX_CALLS} calls at once." if is_over else ""
        if any(call is later for later in live[1:]):
            too_many = "Not done. Send one action at a time, and look at its result first."
        if call.result or call.approval or call.intent:
            continue
        if call.proposed.problem:
            refused.append(gate_result(call, "invalid", "valid", call.proposed.problem))
        elif too_many:
            refused.append(gate_result(call, "invalid", "batch", too_many))
        elif isinstance(reason := refuse.get(call.proposed.model_id), CallRejected):
            refused.append(gate_result(call, reason.status, reason.stage, str(reason)))
        elif reason:
            refused.append(gate_result(call, "denied", "loop", reason))
    await scope.log.append(*refused)


async def execute_calls(
    scope: RunContext, calls: Sequence[Call], listed: Mapping[str, Tool]
) -> None:
    """Reads at the same time, then changes in order: one that waits holds back those after it."""
    reads = [call for call in calls if not call.is_change]
    changes = [call for call in calls if call.is_change]
    # A sub-agent may change things, so it starts after the reads beside it.
    for is_own in (False, True):
        part = [call for call in reads if (call.proposed.source == ev.INTERNAL_SOURCE) == is_own]
        await gather_branches(*(process_call(scope, call, listed) for call in part))
    for call in changes if len(calls) > 1 else ():
        await reject_if_invalid(scope, call, listed)
    for position, call in enumerate(changes):
        if not (call.result or call.approval or call.intent):
            await _hold_back(scope, call, calls, changes[:position])
        await process_call(scope, call, listed)


async def _hold_back(
    scope: RunContext, call: Call, beside: Sequence[Call], before: Sequence[Call]
) -> None:
    """A change was written for a reply in which all goes well, such as a credit after its debit."""
    wrong = [c.result for c in before if c.result and c.result.status != "ok"]
    others = [c.result for c in beside if c.result and c.result.stage != "batch"]
    wrong += [result for result in others if result.status == "invalid"]
    if wrong:
        cause = f"{wrong[0].tool or 'a call'} beside it was {wrong[0].status}"
        text = f"Not run, because {cause}. Call it again if it is still wanted."
        await record_result(scope, call, gate_result(call, "invalid", "batch", text))


async def gather_branches(*branches: Awaitable[T]) -> list[T]:
    """Run branches at the same time. When one waits or fails, its siblings still finish."""
    if len(branches) <= 1:
        return [await branch for branch in branches]
    results = await asyncio.gather(*branches, return_exceptions=True)
    raised = [result for result in results if isinstance(result, BaseException)]
    if raised:
        raise most_severe(raised)
    return [result for result in results if not isinstance(result, BaseException)]


def most_severe(raised: Sequence[BaseException]) -> BaseException:
    """What ends the run comes first. Then waits, since a branch that waits may yet succeed."""

    def rank(error: BaseException) -> int:
        if isinstance(error, RunAborted):
            return 2 if isinstance(error, Failed) else 0
        return 1 if isinstance(error, RunSuspended) else 0

    first = min(raised, key=rank)
    if isinstance(first, RunSuspended):
        return RunSuspended(
            *(wait for error in raised if isinstance(error, RunSuspended) for wait in error.waits)
        )
    return first
