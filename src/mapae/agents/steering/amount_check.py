"""Checks that a change's amount is the one that the request gives or describes."""

import re
from itertools import pairwise

from mapae.agents.steering import calculation
from mapae.agents.steering.change import Change
from mapae.grounding import actions, kinds
from mapae.grounding.amounts import Amount, amounts
from mapae.grounding.arguments import Argument, as_number
from mapae.grounding.conditions import is_conditional, is_only_a_threshold
from mapae.grounding.guesses import Trace
from mapae.grounding.known_values import CALCULATE
from mapae.grounding.value_source import ValueSource, squeezed
from mapae.values import to_text

_A_PART = re.compile(
    r"\b(?:half|partial(?:ly)?|part of|in part)\b|\d ?(?:%|percent|퍼센트)"
    r"|절반|반만|반액|일부|부분",
    re.IGNORECASE,
)
_THE_WHOLE = re.compile(r"\b(?:in full|it all|everything|100 ?%)|전액|전부", re.IGNORECASE)
_THE_REST = re.compile(
    r"\b(?:the (?:rest|remainder)|minus|excluding|deductible)\b"
    r"|원(?:[은을만]| )*(?:빼고|제외|공제)|나머지",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r", | and | minus | excluding |(?<=[빼하]고) |(?<=제외한) |(?<=뺀) ")
_PLUS = re.compile(
    r"\b(?:plus|on top|along with|together)\b|더해|더한|합[쳐친]|포함", re.IGNORECASE
)
_STEP_NAMES = kinds.word_set("by delta increment increase decrease change difference")
_A_STEP = re.compile(r" ?원?(?:만|을|를)? ?(?:더 )?(?:올려|낮춰|늘려|줄여|내려|증액|감액)")
_REFERS_TO_AN_AMOUNT = re.compile(
    r"\b(?:all|entire|full|whole|same|balance|remaining|rest|max(?:imum)?|total|due|match)\b"
    r"|\bthat (?:amount|much|sum|figure|money|to|into|from|as|one)\b"
    r"|\b(?:standard|usual|policy|original|previous|back)\b"
    r"|전액|전부|전량|모두|잔액|남은|최대|만큼|같은|같게|동일|그대로|그 금액|규정|기준|원래",
    re.IGNORECASE,
)


class AmountCheck:
    def __init__(self, change: Change) -> None:
        self._change = change
        self._latest, self._does, self._traces = change.latest, change.does, change.traces

    def is_ignored(self) -> bool:
        """Detect a whole amount where a part was requested, or an increment used as a total."""
        taken = [t for t in self._traces if t.argument.amount is not None]
        if len(taken) != 1 or not (source := taken[0].source):
            return False
        if source.name == CALCULATE:
            amount, known = taken[0].argument.amount, self._change.run.context.known
            is_wrong_half = amount and calculation.contradicts(amount, known, self._latest)
            return bool(is_wrong_half) or self._adds_the_new_total(taken[0].argument)
        sentences = re.split(r"(?<=[.!?;])\s+", self._latest)
        text = " ".join(s for s in sentences if self._does & actions.named_in(s)) or self._latest
        if source.role == "tool":
            if self._takes_another_figure(taken[0], source):
                return True
            held = {n for s in self._change.sources if s.role == "tool" for n in s.amounts}
            stated = any(a.value not in held and _is_sum_of_money(text, a) for a in amounts(text))
            is_other = _A_PART.search(text) or (stated and not is_conditional(text))
            return bool(is_other) and not _THE_WHOLE.search(text)
        if self.takes_the_threshold() or self._takes_what_is_excluded(taken[0], text):
            return True
        argument = taken[0].argument
        is_a_step = not _STEP_NAMES.isdisjoint(kinds.words(argument.field))
        if is_a_step or not re.match("set|update|change", self._change.tool.name):
            return False
        return any(
            text.endswith(("by ", "by $", "by ₩"), 0, a.start) or _A_STEP.match(text, a.end)
            for a in amounts(text)
            if a.value == argument.amount
        )

    def takes_the_threshold(self) -> bool:
        """Detect an amount that the request gives only as its condition's threshold."""
        results = [source for source in self._change.sources if source.role == "tool"]
        return "update" not in self._does and any(
            is_only_a_threshold(amount, self._latest)
            and not any(amount in result.amounts for result in results)
            for trace in self._traces
            if (amount := trace.argument.amount) is not None
        )

    def is_borrowed(self) -> bool:
        """Detect an amount taken from a record, when the request gives or refers to none."""
        return any(
            trace.source.role == "tool" and trace.source.name != CALCULATE
            for trace in self._traces
            if trace.source and trace.argument.amount is not None
            if self._is_the_users_to_give(trace)
        )

    def not_given(self) -> list[str]:
        """Return the guessed amounts that only the user can give, so that no lookup would help."""
        used = {as_number(trace.argument.value) for trace in self._traces if trace.source}
        is_given = not used.issuperset(self._change.request.wording.amounts)
        is_meant = self._does & actions.named_in(self._latest) or self._change.is_asked_for
        if is_given or not (is_meant or actions.names(self._latest, self._change.tool)):
            return []
        if actions.only_asks(self._latest) or actions.forbids(self._latest, self._does):
            return []
        if _A_PART.search(self._latest) or calculation.has_cue(self._latest):
            return []
        guessed = (t for t in self._traces if t.argument.amount is not None and not t.source)
        return [trace.argument.field for trace in guessed if self._is_the_users_to_give(trace)]

    def _takes_another_figure(self, taken: Trace, source: ValueSource) -> bool:
        """Detect the postage, where the request and the tool both speak of the declared value."""
        described = set(pairwise(kinds.words(self._change.tool.description)))
        qualifiers = {
            word
            for word, head in described.intersection(pairwise(kinds.words(self._latest)))
            if (head == "value" or kinds.is_amount(head)) and len(word) > 5
        }
        fields = source.fields_by_value.get(squeezed(taken.argument.value), [])[:10]
        about = {word for f in fields for word in kinds.words(f"{f.name} {to_text(f.record)}")}
        is_specific = bool(fields) and not any(kinds.is_amount(field.name) for field in fields)
        return is_specific and bool(qualifiers) and qualifiers.isdisjoint(about)

    def _adds_the_new_total(self, argument: Argument) -> bool:
        """Detect crediting 7,750 miles to a balance of 6,250, when 1,500 were to be added."""
        if self._does != {"create"} or argument.amount is None or _PLUS.search(self._latest):
            return False
        totals = {argument.amount - amount.value for amount in amounts(self._latest)}
        return any(
            field.kind in (argument.kind, "balance") and as_number(field.value) in totals - {0}
            for source in self._change.sources
            for field in source.fields[: calculation.MAX_FIELDS]
        )

    def _takes_what_is_excluded(self, taken: Trace, text: str) -> bool:
        """Detect the 46,000 of "less 46,000 for wine, pay the rest", which is not for that verb."""
        return bool(_THE_REST.search(text)) and not any(
            amount.value == taken.argument.amount and self._does & actions.named_in(clause)
            for clause in _CLAUSE_END.split(text)
            for amount in amounts(clause)
        )

    def _is_the_users_to_give(self, amount: Trace) -> bool:
        """A refund's amount is in its charge, but a new limit or a count is in no record."""
        is_own_figure = (
            self._does & {"update", "transfer"}
            or amount.argument.kind in ("point", "balance", "limit")
            or (amount.argument.kind in ("share", "quantity", "qty") and "trade" in self._does)
            or not kinds.is_amount(amount.argument.field)
        )
        return bool(is_own_figure) and not _REFERS_TO_AN_AMOUNT.search(self._latest)


def _is_sum_of_money(text: str, amount: Amount) -> bool:
    if text.lower().endswith(("about ", "around ", "roughly ", "약 "), 0, amount.start):
        return False
    has_unit = re.compile(r" ?(?:원|won|krw|dollars)", re.IGNORECASE).match(text, amount.end)
    return bool(has_unit) or "," in text[amount.start : amount.end]
