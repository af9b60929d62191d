"""Before a change: is this the action, and the record, that were asked for?

Steering brings a model to real records, so its mistakes become real. Words settle the plain
cases. The rest is one short question to the model, in a context of its own.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.grounding import actions, kinds
from mapae.grounding.arguments import as_number
from mapae.grounding.guesses import Trace
from mapae.grounding.known import CALCULATE, Field, Source
from mapae.journal.parts import Doubt
from mapae.journal.state import Call
from mapae.messages import system, user
from mapae.models.base import CHECK_SCHEMA
from mapae.tools import Tool
from mapae.values import Json, clipped, leaves, to_text

_WORD = re.compile(r"[A-Za-z]{3,}|[가-힣]{2,}")
_HEDGES = re.compile(
    r"\b(?:if|unless|only|just|not|never|whether|otherwise|without|can|could|should)\b|n't|\?"
    r"|[으이되하다라있없넘]면|경우|말고|마세요|말아|하지|확인만|조회만|가능|는지",
    re.IGNORECASE,
)
_REFERS_TO_AN_AMOUNT = re.compile(
    r"\b(?:all|entire|full|whole|same|balance|remaining|rest|max(?:imum)?|total|due|that|its|match)\b"
    r"|전액|전부|모두|잔액|남은|최대|만큼|같은|같게|동일|그대로|그 금액",
    re.IGNORECASE,
)


def needs_check(run: Run, traces: Sequence[Trace]) -> bool:
    """Whether a record was picked from a list that the request does not plainly name."""
    request = _request(run)
    return any(_naming(field, request) is not True for field in _picked(traces))


async def check_change(run: Run, call: Call, tool: Tool, traces: Sequence[Trace]) -> Doubt | None:
    request = _request(run)
    asked, does = actions.asked_for(run.request), actions.actions_of(tool)
    others = {action for t in run.tools.values() if t.changes for action in actions.actions_of(t)}
    said = actions.named_in(to_text(call.proposed.arguments))
    if does and not asked & (does | said) and asked & others - {"update", "create"}:
        return "action"
    namings = [_naming(field, request) for field in _picked(traces)]
    if False in namings:
        return "record"
    if not does & {"refund", "pay", "cancel"} and _borrows_an_amount(traces, run.request):
        return "amount"
    if asked & does and all(namings) and not _HEDGES.search(run.request):
        return None
    return await _ask_model(run, call, tool, traces)


async def _ask_model(run: Run, call: Call, tool: Tool, traces: Sequence[Trace]) -> Doubt | None:
    question = prompt(
        "check_case",
        request=clipped(_request(run).text, 2000),
        action=clipped(tool.description.partition("\n")[0] or tool.name, 200),
        records=[_described(t.field.record) for t in traces if t.field and t.field.record],
        values=[
            f"{field} {clipped(to_text(value), 80)}"
            for field, value in list(leaves(call.proposed.arguments))[:12]
            if not any(t.field and t.argument.field == field for t in traces)
        ],
    )
    messages = [system(prompt("check")), user(question)]
    reply = await run.ask(f"check {call.id}, question", messages, schema=CHECK_SCHEMA)
    with suppress(ValueError, LookupError, TypeError):
        verdicts: dict[str, Doubt | None] = {
            "ok": None,
            "other_action": "action",
            "other_record": "record",
        }
        return verdicts[json.loads(reply.content)["verdict"]]
    return "unchecked"


def _request(run: Run) -> Source:
    """With the user's replies, and the request before it, which a follow-up builds on."""
    said = [source.text for source in run.tree.scope.known.sources if source.role == "user"]
    replies = sum(map(len, run.tree.scope.state.questions.values()))
    return Source("user", "\n".join(said[-2 - replies :]))


def _picked(traces: Sequence[Trace]) -> list[Field]:
    return [
        trace.field
        for trace in traces
        if trace.field and trace.field.rows and trace.source and trace.source.role == "tool"
    ]


def _naming(field: Field, request: Source) -> bool | None:
    """True if the request names this record, False if it names another of its list."""
    mine = _mentioned(field.record, request, field.kind)
    others = [_mentioned(row, request, field.kind) for row in field.rows if row is not field.record]
    if any(mine < theirs for theirs in others):
        return False
    return True if mine and not any(mine <= theirs for theirs in others) else None


def _mentioned(record: Json, request: Source, kind: str) -> set[str]:
    """The record's numbers and words that the request has too."""
    found, text = set(), request.text.lower()
    for name, value in leaves(record):
        if isinstance(value, bool) or value is None:
            continue
        if as_number(value) in request.amounts or request.mentions(value):
            found.add(to_text(value).lower())
        elif isinstance(value, str) and not kinds.is_identifier(name):
            words = _WORD.findall(value[:200].lower())
            found |= {word for word in words if word in text and kinds.kind_of(word) != kind}
    return {word for word in found if word not in ("the", "and", "for") and len(word) > 1}


def _borrows_an_amount(traces: Sequence[Trace], request: str) -> bool:
    """It takes some record's figure, where the request neither gives nor points to one."""
    sources = [trace.source for trace in traces if trace.argument.amount is not None]
    is_borrowed = any(s and s.role == "tool" and s.name != CALCULATE for s in sources)
    return is_borrowed and not _REFERS_TO_AN_AMOUNT.search(request)


def _described(record: Json) -> str:
    """Without its ids, which say nothing of what it is."""
    facts = [(name, value) for name, value in leaves(record) if not kinds.is_identifier(name)]
    return ", ".join(f"{name} {clipped(to_text(value), 80)}" for name, value in facts[:12])
