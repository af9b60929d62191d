"""One case, once: send its messages, play its people, and check what came of it."""

import time
from collections import deque

from mapae.errors import Refused
from mapae.evals.cases import Case, UserAction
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
    began, acts, found = time.monotonic(), deque(case.people), list[str]()
    runs, conversation = [], None
    for message in case.requests:
        outcome = await runtime.run(
            message, user=case.user or None, agent=case.agent or None, conversation=conversation
        )
        while acts and (call := _awaited(outcome, acts[0])):
            found += await _play(runtime, acts.popleft(), outcome.run, call, case)
            outcome = await runtime.wait(outcome.run)
        runs.append(outcome.run)
        conversation = outcome.conversation
    seconds = time.monotonic() - began
    if acts:
        found.append(f"Nothing waited for {_named(acts[0])}.")
    record = await ConversationRecord.read(runtime, runs)
    found = check_expectations(case.expect, record) + found
    is_judged = bool(case.expect.judge) and not found
    if is_judged:
        criterion = record.vault.mask(case.expect.judge)  # the same placeholders as the trace
        found = record.partly_hidden(await judge_answer(judge, criterion, trace(record.masked)))
    return Trial(
        case=case.name,
        group=case.group,
        faults=found,
        model_judged=is_judged,
        seconds=seconds,
        usage=record.usage,
        trace=trace(record.shown) if found else [],
    )


def _awaited(outcome: Outcome, act: UserAction) -> str:
    return next((wait.call for wait in outcome.waiting if act.answers(wait.reason)), "")


async def _play(runtime: Runtime, act: UserAction, run: str, call: str, case: Case) -> list[str]:
    try:
        if act.approve:
            await runtime.approve(call, act.approve)
        elif act.deny:
            await runtime.deny(call, act.deny, reason=act.reason)
        elif act.resolve:
            await runtime.resolve(call, act.resolve, done=bool(act.done), reason=act.reason)
        elif act.cancel:
            await runtime.cancel(run, act.cancel)
        else:
            await runtime.reply(call, act.reply, case.user or None)
    except Refused as refusal:
        return [] if act.refused else [f"Mapae refused {_named(act)}: {refusal}"]
    return [f"Mapae did not refuse {_named(act)}."] if act.refused else []


def _named(act: UserAction) -> str:
    what = "approval" if act.approve else "denial" if act.deny else "word"
    return f"{act.who}'s {what}" if act.who else "the requester's reply"
