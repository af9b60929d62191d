"""The gate. Every call, from every pattern, source and front end, passes `process_call`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from mapae.control_flow import CallRejected, Failed, RunAborted, RunSuspended, StaleCheck
from mapae.errors import Cause
from mapae.gate.approvals.card import check_not_premature
from mapae.gate.approvals.requests import check_approved, check_request_open, wait_for_votes
from mapae.gate.checks.arguments import resolve_arguments, validate_arguments
from mapae.gate.checks.caps import check_caps
from mapae.gate.checks.duplicates import (
    check_duplicates,
    check_not_denied,
    replay_if_done,
)
from mapae.gate.checks.rules import check_listed, check_rules
from mapae.gate.execution.attempt import ToolAttemptError
from mapae.gate.execution.execute import execute
from mapae.gate.execution.recovery import UNKNOWN, recover
from mapae.gate.execution.results import gate_result, record_result
from mapae.gate.intent import audited_arguments, commit_intent
from mapae.gate.proposal import Findings, Proposal
from mapae.journal import events as ev
from mapae.journal.events import ToolResult, Waiting
from mapae.journal.journal import call_id
from mapae.journal.state import Call
from mapae.messages import ToolCall
from mapae.run_context import RunContext
from mapae.threads import offload
from mapae.tools import NeedsReassessment, NoProgress, Tool, ToolError
from mapae.values import JsonObject

T = TypeVar("T")

MAX_CALLS = 64
"""Per model reply. A longer reply has all its changes, and its extra reads, rejected."""


async def process_call(context: RunContext, call: Call, listed: Mapping[str, Tool]) -> ToolResult:
    """Take a call from its recorded state to a final result, or suspend the run."""
    cause = None
    while not call.settled:
        context.raise_if_cancelled()
        if call.unknown:
            await recover(context, call, _as_sent(context, call, listed), cause)
            continue
        try:
            cause = await _run_stages(context, call, listed)
        except CallRejected as rejection:
            await record_rejection(context, call, rejection)
        except (StaleCheck, NeedsReassessment):
            continue
    assert call.result
    return call.result


async def _run_stages(
    context: RunContext, call: Call, listed: Mapping[str, Tool]
) -> ToolAttemptError | None:
    """Run every stage, in the order of docs/contracts.md. A stage raises to reject or suspend.

    After an approval they all run again, on current facts. Returns the error of a change whose
    outcome is unknown.
    """
    expires = await check_request_open(context, call)
    await _check_requester(context, call)
    proposal = await offload(call.proposed.arguments, prepare_call, context, call, listed)
    proposal = await _assess(proposal)
    await wait_for_votes(proposal, expires)
    check_not_denied(proposal)
    check_not_premature(proposal)
    if await replay_if_done(proposal):  # first, since that change may now make the precheck fail
        return None
    found = await check_rules(proposal)
    duplicates = await check_duplicates(proposal)
    caps = await check_caps(proposal, found)
    findings = Findings(expires, found, duplicates, caps)
    approval = await check_approved(proposal, findings)
    await commit_intent(proposal, findings, approval)
    return await execute(proposal)


def prepare_call(context: RunContext, call: Call, listed: Mapping[str, Tool]) -> Proposal:
    """Check that the tool is listed, then resolve and validate its arguments."""
    tool = check_listed(call.proposed.tool, listed, context.tools, context.user)
    proposal = resolve_arguments(context, call, tool, call.proposed.arguments)
    validate_arguments(tool, proposal.arguments)
    return proposal


def _as_sent(context: RunContext, call: Call, listed: Mapping[str, Tool]) -> Proposal | None:
    """Rebuild the call that was sent, or return None if a config edit has changed it."""
    with suppress(CallRejected):
        proposal = prepare_call(context, call, listed)
        if call.intent and call.intent.key == proposal.key:
            return proposal
    return None


async def _check_requester(context: RunContext, call: Call) -> None:
    """Require a current config and, for a change, a requester who is still a user."""
    changes = call.proposed.risk != "read" or bool(call.approval)
    await context.check_config(call, changes=changes)
    if not changes:
        return
    if await context.users.has_left(context.state.started):
        reason = "The requester was removed or revoked. Nothing was done."
        raise CallRejected("denied", "listed", reason, cause=Cause.of("requester_left"))
    context.user = await context.users.get(context.user.id)
    if context.user.tenant != context.state.started.tenant:
        raise CallRejected(
            "denied",
            "listed",
            "The user no longer belongs to this tenant.",
            cause=Cause.of("requester_left"),
        )


async def _assess(proposal: Proposal) -> Proposal:
    """Wait for the reply to a tool's question, then let the tool rate the call's risk."""
    context, call, tool = proposal.context, proposal.call, proposal.tool
    if not tool.internal and (question := context.state.open_question(call.id)):
        raise RunSuspended(Waiting(call=call.id, reason="question", text=question.asked.text))
    if tool.assess is None:
        return proposal
    try:
        async with asyncio.timeout(context.limits.tool_seconds):
            assessment = await tool.assess(proposal.real, proposal.tool_context)
        return replace(proposal, assessment=assessment)
    except ToolError as error:
        raise CallRejected("invalid", "valid", str(error)) from None
    except NoProgress as error:
        raise Failed("loop", str(error)) from None
    except Exception as error:
        reason = f"What this would do could not be checked ({type(error).__name__})."
        raise CallRejected("denied", "allowed", reason, cause=Cause.of("unchecked")) from error


async def reject_if_invalid(context: RunContext, call: Call, listed: Mapping[str, Tool]) -> None:
    """Validate a call early, so that no change runs from a reply with a malformed call."""
    if not (call.result or call.approval or call.intent):
        try:
            await offload(call.proposed.arguments, prepare_call, context, call, listed)
        except CallRejected as rejection:
            await record_rejection(context, call, rejection)


async def record_rejection(context: RunContext, call: Call, rejection: CallRejected) -> None:
    status, reason = rejection.status, context.vault.mask(str(rejection))
    if call.begun:  # the service may have done part of the change
        status, reason = "unknown", f"{UNKNOWN} ({reason})"
    decided_by = {"rule": rejection.rule, "config": context.services.config_version}
    cause = None if call.begun else rejection.cause
    await record_result(
        context, call, gate_result(call, status, rejection.stage, reason, cause=cause, **decided_by)
    )


async def call_events(
    context: RunContext,
    path: ev.Path,
    name: str,
    calls: Sequence[ToolCall],
    listed: Mapping[str, Tool],
) -> Callable[[int], list[ev.Event]]:
    """Prepare the `tool_call` events for calls whose arguments are already masked.

    The returned function builds them for a step. It numbers the calls, so call it while appending.
    """

    def describe(call: ToolCall) -> JsonObject:
        if not (tool := listed.get(call.name) or context.tools.get(call.name)):
            return {"source": "", "risk": "", "audited": {}}
        audited = audited_arguments(context, tool, call.arguments)
        return {"source": tool.source, "risk": tool.risk, "audited": audited}

    facts = await offload(calls, lambda: [describe(call) for call in calls])
    return lambda step: [
        ev.ToolCalled(
            call=call_id(context.log.id, number),
            path=path,
            name=name,
            step=step,
            tool=call.name,
            model_id=call.id,
            arguments=call.arguments,
            problem=call.problem,
            **described,
        )
        for number, (call, described) in enumerate(
            zip(calls, facts, strict=True), len(context.state.calls) + 1
        )
    ]


async def reject_calls(
    context: RunContext, calls: Sequence[Call], refuse: Mapping[str, str | CallRejected]
) -> None:
    """Record a result for each call of a batch that must not reach the gate's stages."""
    refused = []
    # Allow one screen action per batch, since each changes the screen.
    screen_actions = [
        c for c in calls if (tool := context.tools.get(c.proposed.tool)) and tool.assess
    ]
    for position, call in enumerate(calls):
        is_over = position >= MAX_CALLS or (call.is_change and len(calls) > MAX_CALLS)
        too_many = f"Not run. Send at most {MAX_CALLS} calls at once." if is_over else ""
        if any(call is later for later in screen_actions[1:]):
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
    await context.log.append(*refused)


async def execute_calls(
    context: RunContext, calls: Sequence[Call], listed: Mapping[str, Tool]
) -> None:
    """Run a batch's reads concurrently, then its changes in order."""
    reads = [call for call in calls if not call.is_change]
    changes = [call for call in calls if call.is_change]
    # A sub-agent may change things, so it starts after the other reads.
    for is_internal in (False, True):
        part = [
            call for call in reads if (call.proposed.source == ev.INTERNAL_SOURCE) == is_internal
        ]
        await gather_branches(*(process_call(context, call, listed) for call in part))
    for call in changes if len(calls) > 1 else ():
        await reject_if_invalid(context, call, listed)
    for position, call in enumerate(changes):
        if not (call.result or call.approval or call.intent):
            await _skip_if_batch_failed(context, call, calls, changes[:position])
        await process_call(context, call, listed)


async def _skip_if_batch_failed(
    context: RunContext, call: Call, batch: Sequence[Call], before: Sequence[Call]
) -> None:
    """Skip a change if an earlier change in its batch failed, or any call was invalid.

    The model wrote it assuming that the others succeed, as with a credit after its debit.
    """
    failures = [c.result for c in before if c.result and c.result.status != "ok"]
    others = [c.result for c in batch if c.result and c.result.stage != "batch"]
    failures += [result for result in others if result.status == "invalid"]
    if failures:
        cause = f"{failures[0].tool or 'a call'} beside it was {failures[0].status}"
        text = f"Not run, because {cause}. Call it again if it is still wanted."
        await record_result(context, call, gate_result(call, "invalid", "batch", text))


async def gather_branches(*branches: Awaitable[T]) -> list[T]:
    """Run branches concurrently. If one waits or fails, the others still finish."""
    if len(branches) <= 1:
        return [await branch for branch in branches]
    results = await asyncio.gather(*branches, return_exceptions=True)
    raised = [result for result in results if isinstance(result, BaseException)]
    if raised:
        raise most_severe(raised)
    return [result for result in results if not isinstance(result, BaseException)]


def most_severe(raised: Sequence[BaseException]) -> BaseException:
    """Choose the exception to raise: an abort, then a suspension, then one agent's failure."""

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
