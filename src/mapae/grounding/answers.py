"""What an answer says that the record does not: figures that nobody gave, and changes not made."""

import re
from collections.abc import Iterator, Sequence
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal
from functools import cached_property

from mapae.grounding import actions
from mapae.grounding.actions import Statement
from mapae.grounding.amounts import Amount, amounts
from mapae.grounding.known import CALCULATE, KnownValues, Source
from mapae.journal.state import Call
from mapae.tools import Tool
from mapae.values import to_text

MOST_LISTED = 20
_LARGEST_COUNT = 20
"""A model may count records or steps by itself. With a unit, a small number is a figure too."""
_UNIT = re.compile(
    r" ?(?:%|원|달러|일|개월|시간|주일?\b"
    r"|(?:won|krw|usd|dollars?|percent|(?:business )?days?|months?)\b)",
    re.IGNORECASE,
)
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_IDENTIFIER = re.compile(r"(?<![\w-])[A-Z]{1,6}-\d{3,}(?![A-Za-z\d-])", re.ASCII)
_EXAMPLE = re.compile(r"(?:e\.g\.|such as|like|example|예를 들어|예시?)[ ,:\"'`(]*$")
_MONEY_ACTIONS = {"block", "unblock", "refund", "cancel", "transfer", "pay", "reject"}


class AnswerCheck:
    """Judges texts against the record as it stands now. `tools` are those that were on offer."""

    def __init__(self, known: KnownValues, tools: Sequence[Tool]) -> None:
        self._known = known
        self._changes = [tool for tool in tools if tool.changes and not tool.internal]

    def unsupported(self, answer: str) -> list[str]:
        found = [*self.figures(answer), *(claim.text for claim in self.claims(answer))]
        return list(dict.fromkeys(found))[:MOST_LISTED]

    def figures(self, answer: str) -> list[str]:
        """The numbers and ids that no message, result or sound calculation holds, as written."""
        text = _CODE_BLOCK.sub("", answer)
        numbers = [
            text[amount.start : amount.end]
            for amount in amounts(text)
            if _is_figure(text, amount) and not self._holds(text, amount)
        ]
        ids = [
            match[0]
            for match in _IDENTIFIER.finditer(text)
            if not _EXAMPLE.search(text, max(0, match.start() - 20), match.start())
            if not any(source.mentions(match[0]) for source in self._sources)
        ]
        return list(dict.fromkeys(numbers + ids))

    def claims(self, answer: str) -> list[Statement]:
        """Sentences that report or announce a change that did not run."""
        return [
            statement
            for statement in actions.statements(answer)
            if statement.use != "offers" and self._is_about_a_change(statement)
            if not self._is_backed(statement)
        ]

    def needless_questions(self, answer: str) -> list[Statement]:
        """Sentences that ask for leave to do what the user has just asked for."""
        return [
            statement
            for statement in actions.statements(answer)
            if statement.use == "offers" and not self._proposed
            if self._requested & self._possible & ({statement.action} - {""} or self._possible)
        ]

    @cached_property
    def _sources(self) -> list[Source]:
        """Also the reasons of refusals, and the arguments of changes that passed the gate."""
        sound = [s for s in self._known.sources if s.is_sound or s.name != CALCULATE]
        more = [
            Source("note", [call.result.result, passed and call.proposed.arguments, call.id])
            for call in self._calls
            if call.result and call.result.status != "invalid"
            if call.result.status != "ok" or call.is_change
            for passed in [bool(call.approval or call.intent)]
        ]
        return [*reversed(sound), *more]

    @cached_property
    def _calls(self) -> list[Call]:
        states = [*self._known.earlier, self._known.state]
        return [call for state in states for call in state.calls.values()]

    @cached_property
    def _proposed(self) -> list[Call]:
        """This run's changes that reached the gate."""
        calls = self._known.state.calls.values()
        return [c for c in calls if c.is_change and c.result and c.result.status != "invalid"]

    @cached_property
    def _requested(self) -> set[str]:
        return actions.asked_for(self._known.state.started.message)

    @cached_property
    def _possible(self) -> set[str]:
        return {action for tool in self._changes for action in actions.actions_of(tool)}

    def _holds(self, text: str, amount: Amount) -> bool:
        value, written = abs(amount.value), text[amount.start : amount.end]
        forms = {value, value / 100} if text.startswith("%", amount.end) else {value}
        for source in self._sources:
            if squeezed_number(value) in source.echoes:
                continue
            if not forms.isdisjoint(source.amounts) or source.mentions(written):
                return True
            # A long fraction may be rounded.
            fractions = (
                n for n in source.amounts if n != n.to_integral_value() and abs(n) < 10**15
            )
            if any(value in _roundings(n, value) for n in fractions):
                return True
        return any(value == len(field.rows) for s in self._sources for field in s.fields)

    def _is_about_a_change(self, statement: Statement) -> bool:
        """As opposed to "I have added an example", or "the law has been changed"."""
        if not statement.action:
            return statement.use != "will" and bool(self._changes and self._requested)
        if statement.action in self._possible:
            return statement.use != "will" or statement.action in self._requested
        return statement.action in _MONEY_ACTIONS and (
            statement.use == "did" or statement.action in self._requested
        )

    def _is_backed(self, statement: Statement) -> bool:
        action = statement.action
        if statement.use == "will":  # "it will be refunded in three days" follows a real refund
            calls = self._proposed
        else:
            # An earlier turn's change backs a report of it, but not a new request's.
            calls = self._proposed if action in self._requested or not action else self._calls
            calls = [c for c in calls if c.is_change and c.result and c.result.status == "ok"]
        if calls and action not in self._possible:  # another word for what ran
            return True
        if any(action in self._actions_of(call) for call in calls):
            return True
        if statement.use != "was_done":
            return False
        if action == "reject" and any(c.result and c.result.status != "ok" for c in self._proposed):
            return True
        # A lookup may have shown that it was done before.
        seen = set[str]().union(*(actions.named_in(s.text) for s in self._read))
        return action in seen if action else bool(seen & self._requested)

    @cached_property
    def _read(self) -> list[Source]:
        return [source for source in self._known.sources if source.role == "tool"]

    def _actions_of(self, call: Call) -> set[str]:
        tool = self._known.tools.get(call.proposed.tool)
        said = to_text([call.proposed.arguments, call.result and call.result.result])
        own = actions.actions_of(tool) if tool else set()
        # A tool with no word of its own, such as `CBS0200U`, may be any action.
        return {*own, *actions.named_in(said)} if own else self._possible


def squeezed_number(value: Decimal) -> str:
    return f"{value.normalize():f}"


def _is_figure(text: str, amount: Amount) -> bool:
    value, has_unit = amount.value, bool(_UNIT.match(text, amount.end))
    if has_unit or text[amount.start - 1 : amount.start] in ("$", "₩", "€"):
        return value != 0
    is_year = 1900 <= value <= 2100 and amount.end - amount.start == 4
    return not is_year and (abs(value) > _LARGEST_COUNT or value != value.to_integral_value())


def _roundings(number: Decimal, like: Decimal) -> Iterator[Decimal]:
    places = Decimal(1).scaleb(max(-8, min(0, int(like.as_tuple().exponent))))
    for mode in (ROUND_HALF_UP, ROUND_DOWN):
        yield number.quantize(places, mode)
