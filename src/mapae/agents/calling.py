"""One batch of calls: recorded, then passed through the gate."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from typing import TypeVar

from mapae.gate.audited import audited
from mapae.gate.flow import Failed, Parked, Refusal, Stopped
from mapae.gate.gate import pass_call, refuse_if_invalid
from mapae.gate.results import record, verdict
from mapae.gate.scope import Scope
from mapae.journal import events as ev
from mapae.journal.ids import call_id
from mapae.journal.state import Call
from mapae.messages import ToolCall
from mapae.tools import Tool

T = TypeVar("T")

MAX_CALLS = 64
"""In one reply. Past that, all its changes are sent back, and the reads after it."""


def proposed(
    scope: Scope,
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
            audited=audited(scope, tool, call.arguments) if tool else {},
        )
        for number, (call, tool) in enumerate(
            zip(calls, tools, strict=True), len(scope.state.calls) + 1
        )
    ]


async def send_back(
    scope: Scope, calls: Sequence[Call], refuse: Mapping[str, str | Refusal]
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
            refused.append(verdict(call, "invalid", "valid", call.proposed.problem))
        elif too_many:
            refused.append(verdict(call, "invalid", "batch", too_many))
        elif isinstance(reason := refuse.get(call.proposed.model_id), Refusal):
            refused.append(verdict(call, reason.status, reason.stage, str(reason)))
        elif reason:
            refused.append(verdict(call, "denied", "loop", reason))
    await scope.log.append(*refused)


async def carry_out(scope: Scope, calls: Sequence[Call], listed: Mapping[str, Tool]) -> None:
    """Reads at the same time, then changes in order: one that waits holds back those after it."""
    reads = [call for call in calls if not call.is_change]
    changes = [call for call in calls if call.is_change]
    # A sub-agent may change things, so it starts after the reads beside it.
    for is_own in (False, True):
        part = [call for call in reads if (call.proposed.source == ev.OWN_SOURCE) == is_own]
        await together(*(pass_call(scope, call, listed) for call in part))
    for call in changes if len(calls) > 1 else ():
        await refuse_if_invalid(scope, call, listed)
    for position, call in enumerate(changes):
        if not (call.result or call.approval or call.intent):
            await _hold_back(scope, call, calls, changes[:position])
        await pass_call(scope, call, listed)


async def _hold_back(
    scope: Scope, call: Call, beside: Sequence[Call], before: Sequence[Call]
) -> None:
    """A change was written for a reply in which all goes well, such as a credit after its debit."""
    wrong = [c.result for c in before if c.result and c.result.status != "ok"]
    others = [c.result for c in beside if c.result and c.result.stage != "batch"]
    wrong += [result for result in others if result.status == "invalid"]
    if wrong:
        cause = f"{wrong[0].tool or 'a call'} beside it was {wrong[0].status}"
        text = f"Not run, because {cause}. Call it again if it is still wanted."
        await record(scope, call, verdict(call, "invalid", "batch", text))


async def together(*branches: Awaitable[T]) -> list[T]:
    """Run branches at the same time. When one waits or fails, its siblings still finish."""
    if len(branches) <= 1:
        return [await branch for branch in branches]
    results = await asyncio.gather(*branches, return_exceptions=True)
    raised = [result for result in results if isinstance(result, BaseException)]
    if raised:
        raise most_pressing(raised)
    return [result for result in results if not isinstance(result, BaseException)]


def most_pressing(raised: Sequence[BaseException]) -> BaseException:
    """What ends the run comes first. Then waits, since a branch that waits may yet succeed."""

    def rank(error: BaseException) -> int:
        if isinstance(error, Stopped):
            return 2 if isinstance(error, Failed) else 0
        return 1 if isinstance(error, Parked) else 0

    first = min(raised, key=rank)
    if isinstance(first, Parked):
        return Parked(
            *(wait for error in raised if isinstance(error, Parked) for wait in error.waits)
        )
    return first
