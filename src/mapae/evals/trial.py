"""Runs one case once: sends its messages, applies its user actions, and checks the result."""

import time
from collections import deque

from mapae.errors import Refused
from mapae.evals.cases import Case, CaseAction
from mapae.evals.checks import check_expectations, judge_answer
from mapae.evals.record import ConversationRecord, trace
from mapae.messages import Usage
from mapae.models.base import Model
from mapae.runtime import Outcome, Runtime
from mapae.values import Frozen


class Trial(Frozen):
    case: str
    group: str
    faults: list[str]
    model_judged: bool
    seconds: float
    usage: Usage
    trace: list[tuple[str, str]]
    """Kept only for a failure."""

    @property
    def passed(self) -> bool:
        return not self.faults


async def run_trial(runtime: Runtime, case: Case, judge: Model) -> Trial:
    started, actions, failures = time.monotonic(), deque(case.people), list[str]()
    runs, conversation = [], None
    for message in case.requests:
        outcome = await runtime.run(
            message, user=case.user or None, agent=case.agent or None, conversation=conversation
        )
        while actions and (call := _waiting_call(outcome, actions[0])):
            failures += await _apply_action(runtime, actions.popleft(), outcome.run, call, case)
            outcome = await runtime.wait(outcome.run)
        runs.append(outcome.run)
        conversation = outcome.conversation
    seconds = time.monotonic() - started
    if actions:
        failures.append(f"Nothing waited for {_describe(actions[0])}.")
    record = await ConversationRecord.read(runtime, runs)
    failures = check_expectations(case.expect, record) + failures
    is_judged = bool(case.expect.judge) and not failures
    if is_judged:
        criterion = record.vault.mask(case.expect.judge)  # the same placeholders as the trace
        failures = record.mask_for_display(
            await judge_answer(judge, criterion, trace(record.masked))
        )
    return Trial(
        case=case.name,
        group=case.group,
        faults=failures,
        model_judged=is_judged,
        seconds=seconds,
        usage=record.usage,
        trace=trace(record.shown) if failures else [],
    )


def _waiting_call(outcome: Outcome, action: CaseAction) -> str:
    return next((wait.call for wait in outcome.waiting if action.applies_to(wait.reason)), "")


async def _apply_action(
    runtime: Runtime, action: CaseAction, run: str, call: str, case: Case
) -> list[str]:
    try:
        if action.approve:
            await runtime.approve(call, action.approve)
        elif action.deny:
            await runtime.deny(call, action.deny, reason=action.reason)
        elif action.resolve:
            await runtime.resolve(
                call, action.resolve, done=bool(action.done), reason=action.reason
            )
        elif action.cancel:
            await runtime.cancel(run, action.cancel)
        else:
            await runtime.reply(call, action.reply, case.user or None)
    except Refused as refusal:
        return [] if action.refused else [f"Mapae refused {_describe(action)}: {refusal}"]
    return [f"Mapae did not refuse {_describe(action)}."] if action.refused else []


def _describe(action: CaseAction) -> str:
    kinds = {"approval": action.approve, "denial": action.deny, "resolution": action.resolve}
    what = next((kind for kind, user in kinds.items() if user), "cancellation")
    return f"{action.actor}'s {what}" if action.actor else "the requester's reply"
