"""Finds unsupported content in an answer: figures from no source, and changes that did not run."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property

from mapae.grounding import actions, kinds
from mapae.grounding.actions import Statement
from mapae.grounding.amounts import PERCENT, Amount, amounts
from mapae.grounding.arguments import as_number
from mapae.grounding.known_values import CALCULATE, KnownValues
from mapae.grounding.value_source import ValueSource
from mapae.journal.state import Call
from mapae.tools import Tool
from mapae.values import to_text

MAX_LISTED = 20
_LARGEST_COUNT = 20
"""Numbers up to this pass unless they have a unit, since a model may count records itself."""
_UNIT = re.compile(
    r" ?(?:%|원|달러|일|개월|시간|주일?\b"
    r"|(?:won|krw|usd|dollars?|percent|(?:business )?days?|months?)\b)",
    re.IGNORECASE,
)
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_IDENTIFIER = re.compile(
    r"(?<![\w-])(?!(?:ISO|IEC|RFC|SHA|AES|RSA)-)[A-Z]{1,6}-\d{3,}(?![A-Za-z\d-])"
    r"|\[[A-Z]+_(?=\w{0,2}\d)\w{3}\]",  # a placeholder
    re.ASCII,
)
_LIST_NUMBER = re.compile(r"^[ \t]*\d{1,3}[.)](?= \S)", re.MULTILINE)
_ROUGHLY = re.compile(
    r"(?:\b(?:about|around|roughly|approximately|nearly|almost)|약|대략|~) ?[$₩€]?$", re.IGNORECASE
)
_OR_SO = re.compile(r" ?원? ?(?:정도|가량|쯤)")
_RANGE = re.compile(r"(?<![\w-])(\d{1,3}) ?[-~] ?(\d{1,3})(?![\d-])")
_DAY_OF_DATE = re.compile(r"(?:20\d\d[-./]?[01]\d[-./]?|월 ?)([0-3]?\d)(?!\d)")
_ABOUT_THE_ANSWER = re.compile(r"\b(?:below|above|following)\b|아래|다음과", re.IGNORECASE)
_SHIPPED = re.compile(r"shipped|delivered|dispatched|in.transit|배송 ?(?:중|완료)|출고")
_EXAMPLE = re.compile(r"(?:e\.g\.|such as|like|example|예를 들어|예시?)[ ,:\"'`(]*$")
_MONEY_ACTIONS = {"block", "unblock", "refund", "cancel", "transfer", "pay", "reject"}


class AnswerCheck:
    """Checks text against the journal's current state. `tools` are those the model was shown."""

    def __init__(self, known: KnownValues, tools: Sequence[Tool]) -> None:
        self._known = known
        self._changes = [tool for tool in tools if tool.changes and not tool.internal]

    def unsupported(self, answer: str) -> list[str]:
        found = [*self.figures(answer), *(claim.text for claim in self.claims(answer))]
        return list(dict.fromkeys(found))[:MAX_LISTED]

    def figures(self, answer: str) -> list[str]:
        """Return the numbers and ids that no message, result or valid calculation contains."""
        text = _LIST_NUMBER.sub("", _CODE_BLOCK.sub("", answer))
        numbers = [
            text[amount.start : amount.end]
            for amount in amounts(text)
            if _is_figure(text, amount) and not self._holds(text, amount)
        ]
        ids = [
            match[0]
            for match in _IDENTIFIER.finditer(text)
            if not _EXAMPLE.search(text, max(0, match.start() - 20), match.start())
            for forms in [(match[0], self._known.real(match[0]))]
            if not any(source.mentions(form) for form in forms for source in self._sources)
        ]
        return list(dict.fromkeys(numbers + ids))

    def claims(self, answer: str) -> list[Statement]:
        """Return the sentences that report or announce a change that did not run."""
        return [
            statement
            for statement in actions.statements(answer, self._own_verbs)
            if statement.use != "offers" and self._is_about_a_change(statement)
            if not self._is_backed(statement)
        ]

    def needless_questions(self, answer: str) -> list[Statement]:
        """Return the sentences that ask permission for what the user has just requested."""
        return [
            statement
            for statement in actions.statements(answer, self._own_verbs)
            if statement.use == "offers" and not self._proposed
            if self._requested & self._possible & ({statement.action} - {""} or self._possible)
        ]

    @cached_property
    def _sources(self) -> list[ValueSource]:
        """Also count tool descriptions, rejection reasons, and the arguments of allowed changes."""
        sound = [s for s in self._known.sources if s.is_sound or s.name != CALCULATE]
        sound.sort(key=lambda source: source.role != "tool")  # results are the longest to search
        more = [
            ValueSource("note", [call.result.result, passed and call.proposed.arguments, call.id])
            for call in self._calls
            if call.result and call.result.status != "invalid"
            if call.result.status != "ok" or call.is_change
            for passed in [bool(call.approval or call.intent)]
        ]
        tools = [tool for tool in self._known.tools.values() if tool.name != CALCULATE]
        return [
            *reversed(sound),
            *more,
            ValueSource("note", [tool.description for tool in tools]),
        ]

    @cached_property
    def _calls(self) -> list[Call]:
        states = [*self._known.earlier, self._known.state]
        return [call for state in states for call in state.calls.values()]

    @cached_property
    def _proposed(self) -> list[Call]:
        """Return this run's changes that reached the gate."""
        calls = self._known.state.calls.values()
        return [c for c in calls if c.is_change and c.result and c.result.status != "invalid"]

    @cached_property
    def _requested(self) -> set[str]:
        request = self._known.state.started.message
        is_other = any(actions.names(request, tool) for tool in self._changes)
        return actions.asked_for(request) | ({actions.OTHER} if is_other else set())

    @cached_property
    def _own_verbs(self) -> frozenset[str]:
        return frozenset(filter(None, map(actions.own_verb, self._changes)))

    @cached_property
    def _possible(self) -> set[str]:
        known = {action for tool in self._changes for action in actions.actions_of(tool)}
        return known | ({actions.OTHER} if self._own_verbs else set())

    def _holds(self, text: str, amount: Amount) -> bool:
        value, written = abs(amount.value), text[amount.start : amount.end]
        forms = {value, value.scaleb(-2)} if PERCENT.match(text, amount.end) else {value}
        sources = [source for source in self._sources if not _only_repeats(source, value)]
        # First, since finding a word costs far less than parsing every amount in a result.
        if any(s.mentions(word) for word in {written, squeezed_number(value)} for s in sources):
            return True
        if any(form in source.amounts for source in sources for form in forms):
            return True
        is_rough = bool(_ROUGHLY.search(text, max(0, amount.start - 20), amount.start))
        is_rough = is_rough or bool(_OR_SO.match(text, amount.end))
        return (
            any(self._rounds_to(form, is_rough) for form in forms)
            or value in self._implied
            or (text.startswith("일", amount.end) and value in self._days)
        )

    def _rounds_to(self, value: Decimal, is_rough: bool) -> bool:
        """Allow a long fraction to be rounded or truncated, and any number after "about"."""
        exponent = int((value.normalize() if is_rough else value).as_tuple().exponent)
        step = Decimal(1).scaleb(exponent if is_rough else min(0, exponent))
        step = min(step, value / 10) if step > 1 else step
        at = bisect_left(self._numbers, value - step / 2)
        end = value + (step / 2 if step > 1 else step)
        # The value itself is here only as a read's own argument.
        return any(n != value and n < end for n in self._numbers[at : at + 2])

    @cached_property
    def _numbers(self) -> list[Decimal]:
        return sorted({n for source in self._sources for n in source.amounts if n.is_finite()})

    @cached_property
    def _implied(self) -> set[Decimal | int]:
        """Return derived values: list lengths, range ends, and cents expressed as dollars."""
        found: set[Decimal | int] = set()
        for source in self._sources:
            found.update(int(end) for ends in _RANGE.findall(source.text) for end in ends)
            for field in source.fields:
                found.add(len(field.rows))
                if field.kind == "cent" and (cents := as_number(field.value)):
                    found.add(abs(cents) / 100)
        return found

    @cached_property
    def _days(self) -> set[int]:
        return {int(day) for source in self._read for day in _DAY_OF_DATE.findall(source.text)}

    def _is_about_a_change(self, statement: Statement) -> bool:
        """False for sentences such as "I have added an example" or "the law has changed"."""
        if not statement.action:
            return statement.use != "will" and bool(self._changes and self._requested)
        is_aside = statement.action not in _MONEY_ACTIONS | self._requested
        if is_aside and _ABOUT_THE_ANSWER.search(statement.phrase):
            return False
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
        ran = set[str]().union(*map(self._actions_of, calls))
        if action in ran:
            return True
        if action not in self._requested and (
            # "I have submitted the refund", and "it has been sent to your card".
            (action in ("create", "update") and ran & actions.named_in(statement.phrase))
            or (action == "update" and ran and self._quotes_a_result(statement, calls))
            or (action in ("transfer", "pay") and "refund" in ran and statement.use == "was_done")
        ):
            return True
        if statement.use != "was_done":
            return False
        if action == "reject" and any(c.result and c.result.status != "ok" for c in self._proposed):
            return True
        # A lookup may have shown that it was done before.
        return action in self._seen if action else bool(self._seen & self._requested)

    def _quotes_a_result(self, statement: Statement, changes: list[Call]) -> bool:
        """Detect "the balance has been updated to 7,750", which reports a change's effect."""
        ids = {call.id for call in changes}
        results = [source for source in self._read if source.call in ids]
        said = {amount.value for amount in amounts(statement.text)}
        about = set(kinds.words(statement.phrase))
        return any(
            field.kind in about and as_number(field.value) in said
            for source in results
            for field in source.fields
        )

    @cached_property
    def _seen(self) -> set[str]:
        seen = set[str]().union(*(actions.named_in(source.text) for source in self._read))
        if any(verb in source.lowered for verb in self._own_verbs for source in self._read):
            seen.add(actions.OTHER)
        if not self._requested and any(_SHIPPED.search(source.lowered) for source in self._read):
            seen |= {"create", "transfer"}  # a parcel on its way was ordered and sent
        return seen

    @cached_property
    def _read(self) -> list[ValueSource]:
        return [source for source in self._known.sources if source.role == "tool"]

    def _actions_of(self, call: Call) -> set[str]:
        tool = self._known.tools.get(call.proposed.tool)
        said = to_text([call.proposed.arguments, call.result and call.result.result])
        own = actions.actions_of(tool) if tool else set()
        # A tool with no word of its own, such as `CBS0200U`, may be any action.
        if not own:
            return self._possible
        return {
            *own,
            *actions.named_in(said),
            *([actions.OTHER] if tool and actions.own_verb(tool) else []),
        }


def squeezed_number(value: Decimal) -> str:
    return f"{value.normalize():f}"


def _is_figure(text: str, amount: Amount) -> bool:
    value, has_unit = amount.value, bool(_UNIT.match(text, amount.end))
    if has_unit or text[amount.start - 1 : amount.start] in ("$", "₩", "€"):
        return value != 0
    is_year = 1900 <= value <= 2100 and amount.end - amount.start == 4
    return not is_year and (abs(value) > _LARGEST_COUNT or value != value.to_integral_value())


def _only_repeats(source: ValueSource, value: Decimal) -> bool:
    """Return whether a result merely echoes its argument. `limit=50` may also find a real 50."""
    kind = source.echoes.get(squeezed_number(value))
    return kind is not None and not (
        kind in ("limit", "size", "page", "offset")
        and any(field.value == value and field.kind != kind for field in source.fields)
    )
