"""Builds a `calculate` tool spec that allows only numbers from the conversation."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from mapae.grounding import kinds
from mapae.grounding.amounts import PERCENT, amounts
from mapae.grounding.known_values import CALCULATE, KnownValues
from mapae.grounding.text_values import MAX_TEXT_CHARS, identifiers_in
from mapae.grounding.value_source import Field, ValueSource, mentioned
from mapae.messages import ToolSpec
from mapae.values import JsonObject, to_text

MAX_NUMBERS = 40
MAX_FIELDS = 1000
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
_EXCLUDES = re.compile(r"\b(?:except|excluding|without|other|apart)\b|빼|제외|말고", re.IGNORECASE)
_HALF = r"\bhalf\b|절반|반만|반액|반으로"
_IMPLIES = {
    rf"{_HALF}|\b(?:double|twice)\b|두 ?배": ["2"],
    r"\b(?:third|triple)\b|세 ?배": ["3"],
    r"%|percent|퍼센트|프로": ["100", "1"],
    r"\b(?:average|mean)\b|평균": ["2", "3", "4", "5", "6"],
    r"\b(?:annual|year|month)|연간|개월|1년": ["12", "365"],
}


def over_held_numbers(known: KnownValues, request: str) -> ToolSpec | None:
    """Return the spec, or None if the request does not say what to calculate."""
    if series := _series(known, request):
        return _spec({"enum": [" + ".join(to_text(figure.value) for figure in series)]})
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
    pattern = rf"^{number}( ?([-+*/]|[*][*]) ?{number}){{1,{min(len(written), MAX_NUMBERS)}}}$"
    return _spec({"type": "string", "pattern": pattern})


def _named_figure(result: ValueSource, request: str) -> Field | None:
    """Return the amount of the one row, among several, that the request names."""
    said, fields = ValueSource("user", request), result.fields[:MAX_FIELDS]
    figures = (field for field in fields if len(field.rows) > 1 and kinds.is_amount(field.name))
    named = [field for field in figures if mentioned(field.record, said, "")]
    return named[0] if len(named) == 1 else None


def _series(known: KnownValues, request: str) -> list[Field]:
    """Return the figures to add for "roaming in May and June together": one from each result."""
    results = [source for source in known.sources if source.role == "tool" and source.seq]
    results = [result for result in results if result.name == results[-1].name]
    if len(results) < 2 or not asks_for_a_total(request) or _EXCLUDES.search(request):
        return []
    found = list(filter(None, (_named_figure(result, request) for result in results)))
    return found if len(found) == len(results) else []


def giving(amount: Decimal, known: KnownValues, request: str) -> ToolSpec | None:
    """Return the one calculation that confirms an amount which the model worked out itself."""
    found = [written for written, value in _requested(known, request) if value == amount]
    return _spec({"enum": found[:1]}) if found else None


def contradicts(amount: Decimal, known: KnownValues, request: str) -> bool:
    """Return whether the request asks only for a half, and the amount is half of no figure."""
    if not re.search(_HALF, request, re.IGNORECASE) or _operands(request):
        return False
    halves = [n / 2 for source in known.sources if source.role == "tool" for n in source.amounts]
    return not any(abs(half - amount) < 1 for half in halves)


def _requested(known: KnownValues, request: str) -> Iterator[tuple[str, Decimal]]:
    """Yield each one-step calculation that the request's words allow, with its value."""
    results = [s for s in known.sources if s.role == "tool" and s.name != CALCULATE and s.is_sound]
    figures = (n for source in reversed(results) for n in source.amounts if 0 < n < 10**20)
    operands = _operands(request)[:4]
    for n in islice(figures, MAX_NUMBERS):
        if re.search(_HALF, request, re.IGNORECASE):
            yield f"{n:f} / 2", n / 2
        for operand, is_percent in operands:
            if is_percent:
                yield f"{n:f} * {operand:f} / 100", n * operand / 100
            else:
                yield f"{n:f} + {operand:f}", n + operand
                yield f"{n:f} - {operand:f}", n - operand


def _operands(request: str) -> list[tuple[Decimal, bool]]:
    """Return the request's numbers that are not identifiers, and whether each is a percentage."""
    ids = identifiers_in(request, ())
    return [
        (amount.value, bool(PERCENT.match(request, amount.end)))
        for amount in amounts(request[:MAX_TEXT_CHARS])
        if request[amount.start : amount.end] not in ids or request.endswith("by ", 0, amount.start)
    ]


def _spec(expression: JsonObject) -> ToolSpec:
    parameters = {
        "type": "object",
        "properties": {"expression": expression},
        "required": ["expression"],
    }
    return ToolSpec(name=CALCULATE, description="", parameters=parameters)


def asks_for_a_total(request: str) -> bool:
    return bool(_ASKS_FOR_A_TOTAL.search(request))


def total_is_missing(known: KnownValues, request: str) -> bool:
    """Return whether a requested total of a list has not been calculated yet."""
    if not asks_for_a_total(request):
        return False
    results = [source for source in known.sources if source.role == "tool"]
    figures = (
        [field for field in results[-1].fields if kinds.is_amount(field.name)] if results else []
    )
    return bool(figures) and all(len(field.rows) > 1 for field in figures)


def miscopied(figure: str, known: KnownValues) -> Decimal | None:
    """Return the result's figure that has the same digits, but fewer or more zeros."""
    digits = re.sub(r"\D", "", figure).strip("0")
    held = (n for source in known.sources if source.role == "tool" for n in source.amounts)
    same = {n for n in held if n > 0 and f"{n:f}".strip("0") == digits}
    return same.pop() if len(same) == 1 and len(digits) > 3 else None


def is_asked_for(request: str) -> bool:
    """Return whether the request may need arithmetic. "How much" alone does not."""
    return bool(_operands(request)) or has_cue(request)


def has_cue(request: str) -> bool:
    """Return whether the request has a word such as "total", "twice" or "percent"."""
    rest = re.sub("(?i)how much|얼마", "", request)
    cues = (_PUTS_TOGETHER.pattern, _ASKS_FOR_A_TOTAL.pattern, *_IMPLIES)
    return any(re.search(cue, rest, re.IGNORECASE) for cue in cues)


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
