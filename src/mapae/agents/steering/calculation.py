"""Builds a `calculate` tool spec that allows only numbers from the conversation."""

import re
from decimal import Decimal
from itertools import islice

from mapae.grounding import kinds
from mapae.grounding.amounts import amounts
from mapae.grounding.known_values import CALCULATE, KnownValues
from mapae.grounding.text_values import identifiers_in
from mapae.messages import ToolSpec

MAX_NUMBERS = 40
_PUTS_TOGETHER = re.compile(
    r"\b(?:total|sum|add|altogether|combined|difference|left|remain\w*|calculate|much|both|together)\b"
    r"|합|총|더[하해한]|빼|차이|차액|남[은았아]|계산|얼마",
    re.IGNORECASE,
)
_ASKS_FOR_A_TOTAL = re.compile(
    r"\b(?:in total|in all|altogether|combined|add(?:s|ed)? up"
    r"|(?:total|sum) (?:of|amount|spent|paid))\b"
    r"|\b(?:for|on|across) (?:all|both)\b|\btogether\b|\btotal\?"
    r"|합계|합치|합하|합쳐|합산|총액|총 ?얼마|총 금액|모두 얼마|다 해서",
    re.IGNORECASE,
)
_IMPLIES = {
    r"\b(?:half|double|twice)\b|절반|반만|반액|반으로|두 ?배": ["2"],
    r"\b(?:third|triple)\b|세 ?배": ["3"],
    r"%|percent|퍼센트|프로": ["100", "1"],
    r"\b(?:average|mean)\b|평균": ["2", "3", "4", "5", "6"],
    r"\b(?:annual|year|month)|연간|개월|1년": ["12", "365"],
}


def over_held_numbers(known: KnownValues, request: str) -> ToolSpec | None:
    """Return the spec, or None if the request does not say what to calculate."""
    implied = [
        n for cue, numbers in _IMPLIES.items() if re.search(cue, request, re.I) for n in numbers
    ]
    has_operand = any(amounts(request)) or not {"12", "365"}.issuperset(implied)
    if not (held := _held(known)) or not (has_operand or _PUTS_TOGETHER.search(request)):
        return None
    written = dict.fromkeys([*(f"{n.normalize():f}" for n in held), *implied])
    if len(written) < 2:
        return None
    number = rf"\(*({'|'.join(n.replace('.', '[.]') for n in written)})\)*"
    return _spec(rf"{number}( ?([-+*/]|[*][*]) ?{number}){{1,{min(len(written), MAX_NUMBERS)}}}")


def _spec(pattern: str) -> ToolSpec:
    parameters = {
        "type": "object",
        "properties": {"expression": {"type": "string", "pattern": f"^{pattern}$"}},
        "required": ["expression"],
    }
    return ToolSpec(name=CALCULATE, description="", parameters=parameters)


def total_is_missing(known: KnownValues, request: str) -> bool:
    """Return whether a requested total of a list has not been calculated yet."""
    if not _ASKS_FOR_A_TOTAL.search(request):
        return False
    results = [source for source in known.sources if source.role == "tool"]
    figures = (
        [field for field in results[-1].fields if kinds.is_amount(field.name)] if results else []
    )
    return bool(figures) and all(len(field.rows) > 1 for field in figures)


def is_asked_for(request: str) -> bool:
    """Return whether the request may need arithmetic. "How much" alone does not."""
    rest, ids = re.sub("(?i)how much|얼마", "", request), identifiers_in(request, ())
    has_operand = any(request[a.start : a.end] not in ids for a in amounts(request))
    cues = (_PUTS_TOGETHER.pattern, _ASKS_FOR_A_TOTAL.pattern, *_IMPLIES)
    return has_operand or any(re.search(cue, rest, re.IGNORECASE) for cue in cues)


def is_worked_out(answer: str, known: KnownValues) -> bool:
    """Return whether the answer quotes the numbers that it combined, so none is missing."""
    held = set(_held(known))
    return len({amount.value for amount in amounts(answer)} & held) > 1


def _held(known: KnownValues) -> list[Decimal]:
    """Return the numbers in the conversation, newest first."""
    sources = (s for s in reversed(known.sources) if s.is_sound and s.role != "note")
    numbers = dict.fromkeys(n for source in sources for n in islice(source.amounts, MAX_NUMBERS))
    ids = {value for source in known.sources for value, kind in source.echoes.items() if kind}
    return [n for n in numbers if 0 < n < 10**30 and f"{n:f}" not in ids][:MAX_NUMBERS]
