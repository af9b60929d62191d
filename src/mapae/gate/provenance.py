"""Where each value of a call came from. It informs a card, and never waives one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Literal

from mapae.gate.flow import Refusal
from mapae.gate.scope import Proposal
from mapae.journal.parts import Origin
from mapae.journal.state import RunState
from mapae.values import Json, leaves, to_text

MAX_VALUES = 200
"""Past this many, a call's values are traced argument by argument."""

_DIGITS = r"\d{1,30}(?:,\d{3}){0,9}(?:\.\d{1,30})?"
# Not the 17 of O-17, nor a part of a date.
_NUMBER = re.compile(
    rf"(?<![A-Za-z\d_.:/-])-?{_DIGITS}(?:\s?[십백천만억]{{1,3}}(?:\s?{_DIGITS}(?=[십백천만억원]))?){{0,6}}(?![\d/:]|-\d)"
)
_UNITS = {"십": 10, "백": 100, "천": 1000, "만": 10**4, "억": 10**8}


@dataclass
class Text:
    source: Literal["user", "tool", "note"]
    text: str
    name: str = ""
    call: str = ""

    @cached_property
    def _numbers(self) -> set[Decimal]:
        return {_amount(match) for match in _NUMBER.findall(self.text)}

    def holds(self, value: Json) -> bool:
        if type(value) in (int, float):
            return Decimal(str(value)) in self._numbers
        word = re.escape(to_text(value).strip())
        whole = rf"(?<![A-Za-z\d]){word}(?![A-Za-z\d])"
        return bool(word) and re.search(whole, self.text, re.IGNORECASE) is not None


async def origins(proposal: Proposal) -> list[Origin]:
    scope, proposed = proposal.scope, proposal.call.proposed
    earlier = await scope.journal.states(scope.log.conversation, list(scope.state.started.earlier))
    texts = list(_texts(scope.state, proposed.seq))
    texts += [text for state in reversed(earlier) for text in _texts(state, len(state.events) + 1)]
    texts.sort(key=lambda text: text.source != "user")
    values = [
        (name, *leaf) for name, value in proposal.shown.items() for leaf in leaves(value, name)
    ]
    if len(values) > MAX_VALUES:
        values = [(name, name, value) for name, value in proposal.shown.items()]

    def origin(argument: str, field: str, value: Json) -> Origin:
        if argument in proposal.tool.hidden:
            return Origin(field=field, value=value, source="bound")
        if argument not in proposed.arguments:
            return Origin(field=field, value=value, source="default")
        if text := next((text for text in texts if text.holds(value)), None):
            return Origin(
                field=field, value=value, source=text.source, name=text.name, call=text.call
            )
        return Origin(field=field, value=value, source="model")

    return [origin(*value) for value in values]


async def check_grounded(proposal: Proposal) -> None:
    """A change sent along with reads was written before their results were known."""
    state, proposed = proposal.scope.state, proposal.call.proposed
    beside = state.steps[proposed.path, proposed.name]
    if proposal.call.approval or not any(getattr(call, "risk", "") == "read" for call in beside):
        return
    if guessed := [origin.field for origin in await origins(proposal) if origin.source == "model"]:
        reason = (
            f"Not run: you wrote {', '.join(guessed)} before you had the other calls' results. "
            f"Read them, then call {proposed.tool} again with the right values."
        )
        raise Refusal("invalid", "provenance", reason)


def _texts(state: RunState, before: int) -> Iterator[Text]:
    yield Text("user", "" if state.started.only_call else state.started.message)
    for question in (question for asked in state.questions.values() for question in asked):
        if question.reply and question.reply.seq < before:
            yield Text("user", question.reply.text)
    for call in reversed(state.calls.values()):
        # What a sub-agent says is a model's writing too.
        result = call.result
        if result and result.status == "ok" and result.seq < before and result.stage != "internal":
            words = "\n".join(to_text(value) for _, value in leaves(result.result))
            yield Text("tool", words, result.answered_by or result.tool, call.id)
    for note in state.started.notes:
        yield Text("note", note.text, note.source)


def _amount(text: str) -> Decimal:
    """39,000 and 3만 9천 are one amount."""
    total = group = digits = Decimal(0)
    for part in re.findall(r"[\d.]+|[십백천만억]", text.replace(",", "")):
        if part not in _UNITS:
            digits = Decimal(part)
        elif _UNITS[part] < 10**4:
            group, digits = group + (digits or 1) * _UNITS[part], Decimal(0)
        else:
            total, group, digits = total + (group + digits) * _UNITS[part], Decimal(0), Decimal(0)
    return (total + group + digits) * (-1 if text.startswith("-") else 1)
