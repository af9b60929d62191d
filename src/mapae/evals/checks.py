"""Checks a recorded conversation against a case's expectations, and asks a model to judge."""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from string import Template

from mapae.agents.patterns.structured_output import object_schema
from mapae.evals.cases import NO_TOOL, Expect, ExpectedCall
from mapae.evals.fake_tools import includes
from mapae.evals.record import ConversationRecord, RecordedCall
from mapae.grounding.amounts import has_amount
from mapae.journal import events as ev
from mapae.messages import system, user
from mapae.models.base import Model, ModelError, Request
from mapae.values import to_text


def check_expectations(expect: Expect, record: ConversationRecord) -> list[str]:
    """Return one sentence for each expectation that was not met."""
    checks = (_check_ending, _check_calls, _check_receipts, _check_answer)
    return [fault for check in checks for fault in check(expect, record)]


def _check_ending(expect: Expect, record: ConversationRecord) -> Iterator[str]:
    last = record.outcomes[-1]
    for outcome in record.outcomes:
        wanted = expect.stop_reason if outcome is last else None
        stopped = outcome.ending if isinstance(outcome.ending, ev.Error) else None
        if stopped and stopped.stop_reason != wanted:
            yield f"The run stopped with {stopped.stop_reason}: {stopped.message}"
        elif wanted and not stopped:
            yield f"The run did not stop with {wanted}."
    still_waiting = [wait for outcome in record.outcomes for wait in outcome.waiting]
    unexpected = [wait for wait in still_waiting if expect.waited not in (True, wait.reason)]
    reasons = [wait.reason for wait in record.all(ev.Waiting)]
    if expect.waited is False and reasons:
        yield f"It waited ({reasons[0]}), and should not have."
    elif unexpected:
        yield f"It was left waiting: {unexpected[0].text}"
    elif expect.waited is True and not reasons:
        yield "It did not wait for a person."
    elif isinstance(expect.waited, str) and expect.waited not in reasons:
        yield f"It did not wait for the reason {expect.waited}."


def _check_calls(expect: Expect, record: ConversationRecord) -> Iterator[str]:
    called = [call.tool for call in record.calls]
    first = called[0] if called else NO_TOOL
    if expect.first_tool and first != expect.first_tool:
        yield f"The first tool was {first}, not {expect.first_tool}."
    yield from (
        f"It called {tool}, which is forbidden." for tool in expect.forbidden if tool in called
    )
    rest, previous = record.calls, ""
    for wanted in expect.calls:
        found = next((n for n, call in enumerate(rest) if _matches(call, wanted)), None)
        if found is not None:
            rest, previous = rest[found + 1 :], wanted.tool
            continue
        shown = to_text(record.mask_for_display(wanted.arguments))
        arguments = f" with {shown}" if wanted.arguments else ""
        status = f" that ended {wanted.status}" if wanted.status else ""
        came_earlier = any(_matches(call, wanted) for call in record.calls)
        order = f" after that of {previous}" if came_earlier else ""
        yield f"There was no call of {wanted.tool}{arguments}{status}{order}."


def _matches(call: RecordedCall, wanted: ExpectedCall) -> bool:
    status_matches = call.status == wanted.status if wanted.status else call.status != "invalid"
    return (
        call.tool == wanted.tool and status_matches and includes(call.arguments, wanted.arguments)
    )


def _check_receipts(expect: Expect, record: ConversationRecord) -> Iterator[str]:
    if expect.receipts is None:
        return
    found = [f"{r.tool} {r.status}" for outcome in record.outcomes for r in outcome.receipts]
    wanted = [f"{r.tool} {r.status}" for r in expect.receipts]
    if found != wanted:
        yield f"The receipts were [{', '.join(found)}], not [{', '.join(wanted)}]."


def _check_answer(expect: Expect, record: ConversationRecord) -> Iterator[str]:
    if not (expect.numbers or expect.text or expect.not_text or expect.citations or expect.judge):
        return
    if not isinstance(ending := record.outcomes[-1].ending, ev.Answer):
        yield "There was no answer."
        return
    answer, mask = _normalize(record.answer), record.mask_for_display
    for number in expect.numbers:
        if not has_amount(answer, number):
            digits = f"{number:.16g}"  # with commas, an account number would not be masked
            shown = mask(digits)
            yield f"The answer lacks the number {f'{number:,.15g}' if shown == digits else shown}."
    yield from (
        f"The answer lacks “{mask(t)}”." for t in expect.text if _normalize(t) not in answer
    )
    yield from (
        f"The answer contains “{mask(t)}”." for t in expect.not_text if _normalize(t) in answer
    )
    cited = [_normalize(f"{c.source} {c.section}") for c in ending.citations if c.seen]
    for source in expect.citations:
        if not any(_normalize(source) in citation for citation in cited):
            yield f"The answer does not cite “{mask(source)}”."


def _normalize(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


_PROMPT = Template(Path(__file__).with_name("judge.txt").read_text("utf-8").strip())
_VERDICT = object_schema(reason={"type": "string"}, met={"type": "boolean"})


async def judge_answer(model: Model, criterion: str, trace: list[tuple[str, str]]) -> list[str]:
    """Return the failure, if any, as a list. Only a well-formed yes from the model passes."""
    messages = [system(_PROMPT.substitute(criterion=criterion)), user(to_text(trace))]
    try:
        reply = await model.complete(Request(messages, schema=_VERDICT), lambda text: None)
    except ModelError as error:
        return [f"Model-judged: there was no verdict. {error}"]
    with suppress(ValueError, RecursionError):
        match json.loads(reply.message.content):
            case {"met": True}:
                return []
            case {"met": False, **rest}:
                return [f"Model-judged: “{criterion}” is not met. {rest.get('reason', '')}"]
    return ["Model-judged: the verdict could not be read."]
