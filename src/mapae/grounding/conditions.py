"""A request's numeric condition, as in "if the limit is under 2,000,000, raise it"."""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from mapae.grounding import actions
from mapae.grounding.amounts import Amount, amounts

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
_UNIT = r" ?(?:won|krw|dollars?|points?|원|점|개|건)?[을를이가]? ?"
_OTHERWISE = re.compile(
    r"\botherwise\b|\bif not\b|\belse\b|아니면|그렇지 않으면|그 ?외에", re.IGNORECASE
)
_IF = re.compile(r"\b(?:if|provided|as long as)\b", re.IGNORECASE)
_KOREAN_IF = re.compile(r"\S*(?:면|경우|[일을] 때)| (?:\S+ )?\S*(?:면|경우)")


@dataclass(frozen=True)
class Condition:
    compare: _Compare
    limit: Decimal
    subject: str
    """The words that lead up to it."""
    is_negated: bool = False

    def holds_for(self, value: Decimal) -> bool:
        return self.compare(value, self.limit) != self.is_negated


def condition_on(does: frozenset[str], request: str) -> Condition | None:
    """The one condition that the request puts on an action. None where that is not plain."""
    then, *others = _OTHERWISE.split(request[:4000])
    found = list(_conditions(then))
    if len(found) != 1 or len(others) > 1:
        return None
    [condition], otherwise = found, "".join(others)
    if not does & actions.asked_for(otherwise):
        return condition
    if does & actions.asked_for(then):
        return None
    return Condition(condition.compare, condition.limit, condition.subject, is_negated=True)


def _conditions(text: str) -> Iterator[Condition]:
    for amount in amounts(text):
        if compare := _comparison(text, amount):
            yield Condition(compare, amount.value, text[: amount.start])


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
