"""Evaluates a request's condition, as in "if the limit is under 2,000,000, raise it"."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from mapae.grounding import actions, kinds
from mapae.grounding.amounts import Amount, amounts
from mapae.grounding.known_values import CALCULATE
from mapae.grounding.value_source import Field, ValueSource, best_match, mentioned
from mapae.values import Json

MAX_FIELDS, MAX_ROWS = 300, 50

_Compare = Callable[[Decimal, Decimal], bool]

# For each comparison: its English words before the number, and the words that follow it.
_COMPARISONS: list[tuple[_Compare, str, str]] = [
    (
        operator.le,
        r"at most|up to|no more than|not (?:over|exceed)",
        r"이하|안 ?넘|넘지 않|or (?:less|under|below)",
    ),
    (operator.ge, r"at least|no less than", r"이상|or (?:more|over|above)"),
    (operator.lt, r"under|below|(?:less|lower|fewer) than", r"미만|안 ?되|보다 ?[적작낮]|아래"),
    (operator.gt, r"over|above|exceeds?|(?:more|higher|greater) than", r"초과|넘|보다 ?[많크높]"),
]
_UNITS = {
    "month": "개월|달|months?",
    "day": "일|days?",
    "km": "km|킬로(?:미터)?",
    "kg": "kg",
    "mile": "마일|miles?",
    "share": "주|shares?",
    "point": "점|포인트|points?",
}
"""By the word that a field in this unit has in its name."""
_UNIT = rf" ?(?:{'|'.join(_UNITS.values())}|won|krw|dollars?|원|개|건|회)?[을를이가]? ?"
_NEGATION = re.compile(r"n't|\b(?:not|no|unless|un\w+ed)\b|않|안 |없|아니", re.IGNORECASE)
_OTHERWISE = re.compile(
    r"\botherwise\b|\bif not\b|\belse\b|\bif it(?:'s| is| does)(?: not|n't),"
    r"|(?<=[,고] )(?:안 \S+|\S+지 않으)면|아니면|그렇지 않으면|그 ?외에",
    re.IGNORECASE,
)
_ANY_CONDITION = re.compile(
    r"(?<!check )(?<!see )(?<!know )(?<!sorry )(?<!even )\b(?:if|unless)\b"
    r"(?! (?:possible|you|that's|necessary|needed))"
    r"|(?<!시간 )(?<!시간)(?<!시간이 )"
    r"(?:[았었였했됐있없넘않많적]으|[이되니다라]|이하|초과하)면(?![가-힣])"
    r"|경우(?!라서|여서|인데|입니다|예요|니까)",
    re.IGNORECASE,
)
_IF = re.compile(r"\b(?:if|provided|as long as)\b", re.IGNORECASE)
_KOREAN_IF = re.compile(r"\S*(?:면|경우|[일을] 때)|\S{0,2} (?:\S+ )?\S*(?:면|경우)")


@dataclass(frozen=True)
class Condition:
    compare: _Compare
    limit: Decimal
    subject: str
    """The words before the comparison."""
    unit: str
    is_negated: bool = False

    def holds_for(self, value: Decimal) -> bool:
        return self.compare(value, self.limit) != self.is_negated


def is_conditional(request: str) -> bool:
    return bool(_ANY_CONDITION.search(request[:4000]))


def condition_clause(request: str) -> str:
    """Return the words after an English "if" or "unless", or ""."""
    found = re.search(r"\b(?:if|unless) [^,.;]*", request[:4000], re.IGNORECASE)
    return found[0] if found else ""


def is_asked_either_way(does: frozenset[str], request: str) -> bool:
    """Return whether both branches of the request's condition ask for this action."""
    branches = _OTHERWISE.split(request[:4000])
    return len(branches) == 2 and all(does & actions.asked_for(branch) for branch in branches)


def is_only_a_threshold(value: Decimal, request: str) -> bool:
    """Return whether the value is only compared with, as in "if it is under 100, refund it"."""
    text = request[:4000]
    found = [amount for amount in amounts(text) if amount.value == value]
    return bool(found) and all(_comparison(text, amount) for amount in found)


def is_met(
    does: frozenset[str], request: str, sources: Sequence[ValueSource], records: Sequence[Json] = ()
) -> bool | None:
    """Return whether the results meet the request's condition, or None if that is unclear.

    `records` are the records that the action targets.
    """
    if not (condition := _condition_on(does, request)):
        return None
    results = [source for source in sources if source.role == "tool"]
    outcomes = set(map(condition.holds_for, _compared(condition, results, records)))
    return outcomes.pop() if len(outcomes) == 1 else None


def has_status(does: frozenset[str], request: str, sources: Sequence[ValueSource]) -> bool:
    """Return whether a record has the status in "if it is still open, cancel it"."""
    then = _OTHERWISE.split(request[:4000])[0]
    sentences = [one for one in actions.sentences(then) if is_conditional(one)]
    if len(sentences) != 1 or not does & actions.asked_for(sentences[0]):
        return False
    if _NEGATION.search(then) or len(_ANY_CONDITION.findall(then)) > 1 or any(_conditions(then)):
        return False
    words = condition_clause(then) or _ANY_CONDITION.split(then)[0]  # in Korean, it comes first
    said = ValueSource("user", then)
    clause = said if re.match(r"(?i)if so\b", words) else ValueSource("user", words)
    results = [source for source in sources if source.role == "tool"][-1:]
    fields = [field for result in results for field in result.fields[:MAX_FIELDS]]
    statuses = [f for f in fields if kinds.words(f.name)[-1:] in (("status",), ("state",))]
    # The outermost record is the one that was asked for.
    own = [f for f in statuses if f.record is results[0].value] or statuses
    if own and len(rows := own[0].rows) > 1:
        named = best_match(rows, said, "") if len(rows) <= MAX_ROWS else None
        own = [field for field in own if field.record is named]
    return len(own) == 1 and isinstance(own[0].value, str) and clause.mentions(own[0].value)


def _compared(
    condition: Condition, results: list[ValueSource], records: Sequence[Json]
) -> list[Decimal]:
    """Return each figure that the condition could refer to."""
    subject, said = ValueSource("user", condition.subject), set(kinds.words(condition.subject))
    if said & {"total", "sum"}:
        return [
            number for source in results if source.name == CALCULATE for number in source.amounts
        ]
    figures = [
        field
        for source in results
        for field in source.fields
        if type(field.value) in (int, float) and not kinds.is_identifier(field.name)
        if field.name != "year"
    ]
    by_name = [field for field in figures if field.kind in said - {"amount"}]
    # Of a contract's rent and its `months_left`, only one can be "6 months or less".
    by_name = by_name or _in_unit(condition, figures)
    named = [field for field in by_name or figures if mentioned(field.record, subject, "")]
    # A request may name a record on the way too, such as the policy that a claim is under.
    latest = {field.name for field in named if field.record is named[-1].record}
    earlier = [field for field in named if field.name not in latest]
    named = [field for field in named if field.name in latest]
    # Of a stock's price and its number of shares, the latest need not be the one near 41,000.
    if earlier and all(abs(field.value) * 100 < float(condition.limit) for field in named):
        return []
    aimed_at = [field for field in by_name or figures if any(field.record is r for r in records)]
    if not by_name and len({field.name for field in named + aimed_at or figures}) > 1:
        return []
    return [Decimal(str(field.value)) for field in aimed_at or named or by_name or figures]


def _in_unit(condition: Condition, figures: list[Field]) -> list[Field]:
    """Return the figures in the condition's unit, unless another could be a count too."""
    found = [field for field in figures if condition.unit in kinds.words(field.name)]
    names, most = {field.name for field in found}, float(condition.limit) * 100
    has_rival = any(abs(field.value) < most for field in figures if field.name not in names)
    return [] if has_rival else found


def _condition_on(does: frozenset[str], request: str) -> Condition | None:
    """Return the request's single condition on an action, or None if that is unclear."""
    then, *others = _OTHERWISE.split(request[:4000])
    found = list(_conditions(then))
    if len(found) != 1 or len(others) > 1:
        return None
    [condition], otherwise = found, "".join(others)
    if not does & actions.asked_for(otherwise):
        return condition
    if does & actions.asked_for(then):
        return None
    return replace(condition, is_negated=True)


def _conditions(text: str) -> Iterator[Condition]:
    for amount in amounts(text):
        if compare := _comparison(text, amount):
            after = text[amount.end :].lower()
            units = (unit for unit, words in _UNITS.items() if re.match(f" ?(?:{words})", after))
            yield Condition(compare, amount.value, text[: amount.start], next(units, ""))


def _comparison(text: str, amount: Amount) -> _Compare | None:
    before, after = text[: amount.start], text[amount.end :]
    is_english = bool(_IF.search(re.split(r"[.;] ", before)[-1]))
    for compare, leading, trailing in _COMPARISONS:
        follows = re.match(rf"{_UNIT}(?:{trailing})", after, re.IGNORECASE)
        if follows and (is_english or _KOREAN_IF.match(after, follows.end())):
            return compare
        if is_english and re.search(
            rf"(?<!n't )(?<!not )\b(?:{leading}) [$₩]?$", before, re.IGNORECASE
        ):
            return compare
    return None
