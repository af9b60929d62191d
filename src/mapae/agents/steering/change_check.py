"""Checks that a change has the action and the record that the user asked for.

Steering leads a model to real records, so its mistakes have real effects. Comparing words and
numbers settles the clear cases. The rest are put to the model as one short question, in a fresh
context.
"""

import re
from collections.abc import Collection, Sequence

from mapae.agents.prompts import prompt
from mapae.agents.steering import calculation
from mapae.agents.steering.state import SteeringState
from mapae.grounding import actions, kinds, sides
from mapae.grounding.amounts import Amount, amounts, in_digits
from mapae.grounding.conditions import (
    is_asked_either_way,
    is_conditional,
    is_met,
    is_only_a_threshold,
)
from mapae.grounding.guesses import Trace
from mapae.grounding.known_values import CALCULATE
from mapae.grounding.tool_kinds import can_look_up, topic_of
from mapae.grounding.value_source import Field, ValueSource, is_another_sort, mentioned
from mapae.journal.event_values import Doubt
from mapae.journal.state import Call
from mapae.messages import Message, assistant, system, user
from mapae.tools import Tool
from mapae.values import Json, JsonObject, leaves, to_text, truncate

MAX_REQUEST_CHARS = 10_000

_EXAMPLES = (
    ("Cancel her Busan hotel booking.", "Cancel a booking.", "hotel Jeju Bay", "no"),
    ("고객님 정기배송 끊어 주세요.", "End a plan.", "plan weekly box", "yes"),
    ("치과 예약이 언제인지 알려 주세요.", "Cancel a booking.", "clinic 치과", "no"),
    ("He returned the lamp, give the money back.", "Refund an order.", "item Desk lamp", "yes"),
    ("Close her savings account.", "Close an account.", "type checking, status open", "no"),
    ("배송이 끝났으면 주문을 종결해 주세요.", "Close an order.", "status in transit", "no"),
    ("Refund his concert ticket.", "Refund an order.", "item Museum pass, paid 9000", "no"),
    ("If the room is free, book it.", "Book a room.", "name Oak, status free", "yes"),
)
_HEDGES = re.compile(
    r"\b(?:if|unless|not|never|whether|otherwise|without|may|might|later)\b|n't"
    r"|[으이되하다라있없넘]면|경우|말고|마세요|마시|말아|하지|확인만|조회만|가능|는지",
    re.IGNORECASE,
)
_EVERY = re.compile(
    r"(?P<two>\bboth\b|둘 다|두 ?[장개건] (?:다|모두))"
    r"|\ball (?:of )?(?:his|her|their) \w+s\b|모든 ",
    re.IGNORECASE,
)
_EXCEPT = re.compile(
    r"\b(?:except|but|if|unless|over|under)\b|말고|빼고|제외|면[ ,]", re.IGNORECASE
)
_TITLES = {"title", "name", "merchant", "product", "item", "description", "subject", "reason"}
_OWNED = re.compile(r"(?:\b(?:his|her|their)|'s) ([a-z]{3,}) ([a-z]{3,})\b")
_ANY_RECORD = kinds.word_set(
    "lost stolen missing damaged monthly next only main own bank credit existing active unpaid "
    "overdue outstanding remaining current new old"
)
_SELECTS = re.compile(
    r"\b(?:\w+est|last|most|least|recent|first|second|third|duplicate|twice|yesterday|today"
    r"|\w+er one|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b|\d(?:st|nd|rd|th)\b|\d[-/]\d"
    r"|최근|마지막|첫|가장|제일|중복|두 ?번|어제|오늘|지난|\d ?[월일]",
    re.IGNORECASE,
)
_SAME_RECORD = re.compile(r"\b(?:it|that one)\b|그거|그걸|그것", re.IGNORECASE)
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
_STEP_NAMES = kinds.word_set("by delta increment increase decrease change difference")
_A_STEP = re.compile(r" ?원?(?:만|을|를)? ?(?:더 )?(?:올려|낮춰|늘려|줄여|내려|증액|감액)")
_REFERS_TO_AN_AMOUNT = re.compile(
    r"\b(?:all|entire|full|whole|same|balance|remaining|rest|max(?:imum)?|total|due|that|match)\b"
    r"|전액|전부|모두|잔액|남은|최대|만큼|같은|같게|동일|그대로|그 금액",
    re.IGNORECASE,
)


class ChangeCheck:
    def __init__(
        self, state: SteeringState, call: Call, tool: Tool, traces: Sequence[Trace]
    ) -> None:
        run, self._is_steerable = state.run, state.constrains or bool(state.made)
        self._run, self._call, self._tool, self._traces = run, call, tool, traces
        self._sources = run.context.known.sources
        said = [
            source.text[:MAX_REQUEST_CHARS] for source in self._sources if source.role == "user"
        ]
        replies = sum(map(len, run.context.state.questions.values()))
        is_continued = state.request != run.request
        self._latest = "\n".join(said[-1 - replies - is_continued :])
        # With the request before it, which a follow-up builds on.
        self._request = ValueSource("user", "\n".join(said[-2 - replies :]))
        self._does = actions.actions_of(tool)
        self._picked = [
            trace.field
            for trace in traces
            if trace.field and trace.field.rows and trace.source and trace.source.role == "tool"
        ]
        self._namings = list(map(self._naming, self._picked))

    @property
    def is_due(self) -> bool:
        """Return whether to ask the model: it has guessed, or its choice is not clearly right."""
        return not all(self._namings) or bool(self._plain_doubt())

    async def doubt(self) -> Doubt | None:
        if doubt := self._plain_doubt():
            return doubt
        if self.picks_another():
            return "record"
        if self._borrows_an_amount():
            return "amount"
        is_plain = self._is_met() or not _HEDGES.search(self._latest)
        is_plain = is_plain or is_asked_either_way(self._does, self._latest)
        if is_plain and all(self._namings) and self._does & actions.asked_for(self._latest):
            return None
        reply = await self._run.ask(f"check {self._call.id}, question", self._question())
        verdict = re.match(r"\W*(yes|no)\b", reply.content, re.IGNORECASE)
        if not verdict:
            return "unchecked"
        if verdict[1].lower() == "yes":
            return None
        return "action" if all(self._namings) else "record"

    def picks_another(self) -> bool:
        """Return whether the request names another record of the list, or none of like ones."""
        return bool(self.unnamed_kinds())

    def unnamed_kinds(self) -> list[str]:
        """Return the kinds of the records that `picks_another` finds."""
        return [
            field.kind
            for field, naming in zip(self._picked, self._namings, strict=True)
            if naming is False
            or (not naming and (self._is_arbitrary(field) or self._asks_for_another_sort(field)))
        ]

    def named_record(self) -> Json:
        """Return the record that the request names, if the model picked another from its list."""
        request = ValueSource("user", self._latest)
        for field, naming in zip(self._picked, self._namings, strict=True):
            if naming is False:
                scores = [len(mentioned(row, request, field.kind)) for row in field.rows]
                if scores.count(best := max(scores)) == 1:
                    return field.rows[scores.index(best)]
        return None

    def next_record(self) -> Json:
        """Return a record that is left to change, if the request is for both or all of a list."""
        calls = [call for call in self._run.context.state.calls.values() if call.intent]
        if len(self._picked) != 1 or not (said := _EVERY.search(self._latest)):
            return None
        [field], request = self._picked, ValueSource("user", self._latest)
        done = [value for call in calls for _, value in leaves(call.proposed.arguments)]
        mine = mentioned(field.record, request, field.kind)
        left = [
            row
            for row in field.rows
            if isinstance(row, dict) and row.get(field.name) not in done
            if row.get("status") == (field.record or {}).get("status")
            if not mine or mentioned(row, request, field.kind)
        ]
        is_clear = not said["two"] or len(left) + len(calls) == 2
        return left[0] if left and is_clear and not _EXCEPT.search(self._latest) else None

    def takes_the_threshold(self) -> bool:
        """Detect an amount that the request gives only as its condition's threshold."""
        results = [source for source in self._sources if source.role == "tool"]
        return "update" not in self._does and any(
            is_only_a_threshold(amount, self._latest)
            and not any(amount in result.amounts for result in results)
            for trace in self._traces
            if (amount := trace.argument.amount) is not None
        )

    def swaps_sides(self) -> bool:
        """Detect a transfer whose sender is the request's recipient, or the other way round."""
        ids = [trace for trace in self._traces if trace.argument.amount is None]
        return len(ids) > 1 and any(
            sides.is_contradicted(trace.argument.field, self._words_for(trace), self._latest)
            for trace in ids
        )

    def _words_for(self, trace: Trace) -> set[str]:
        """Return the identifier, and the words by which the request names only its record."""
        request = ValueSource("user", self._latest)
        mine, *others = (
            mentioned(t.field.record, request, t.field.kind) if t.field else set()
            for t in (trace, *(other for other in self._traces if other is not trace))
        )
        return {to_text(trace.argument.value), *mine.difference(*others)}

    def _plain_doubt(self) -> Doubt | None:
        asked = actions.asked_for(self._latest)
        mine = self._does | actions.named_in(to_text(self._call.proposed.arguments))
        if self._does and not asked & mine:
            opposite = {other for action in self._does for other in actions.opposites(action)}
            if asked & opposite or actions.forbids(self._latest, self._does):
                return "action"
        if self._is_steerable and not asked and actions.only_asks(self._latest):
            return "action"
        if self._is_met() is False:
            return "condition"
        if False in self._namings or self.swaps_sides():
            return "record"
        return "amount" if self._ignores_the_amount() else None

    def _ignores_the_amount(self) -> bool:
        """Detect a whole amount where a part was requested, or an increment used as a total."""
        taken = [t for t in self._traces if t.argument.amount is not None]
        if len(taken) != 1 or not (source := taken[0].source):
            return False
        if source.name == CALCULATE:
            amount, known = taken[0].argument.amount, self._run.context.known
            return amount is not None and calculation.contradicts(amount, known, self._latest)
        sentences = re.split(r"(?<=[.!?;])\s+", self._latest)
        text = " ".join(s for s in sentences if self._does & actions.named_in(s)) or self._latest
        if source.role == "tool":
            held = {n for s in self._sources if s.role == "tool" for n in s.amounts}
            stated = any(a.value not in held and _is_sum_of_money(text, a) for a in amounts(text))
            is_other = _A_PART.search(text) or (stated and not is_conditional(text))
            return bool(is_other) and not _THE_WHOLE.search(text)
        if self.takes_the_threshold() or self._takes_what_is_excluded(taken[0], text):
            return True
        argument = taken[0].argument
        is_a_step = not _STEP_NAMES.isdisjoint(kinds.words(argument.field))
        if is_a_step or not re.match("set|update|change", self._tool.name):
            return False
        return any(
            text.endswith(("by ", "by $", "by ₩"), 0, a.start) or _A_STEP.match(text, a.end)
            for a in amounts(text)
            if a.value == argument.amount
        )

    def _takes_what_is_excluded(self, taken: Trace, text: str) -> bool:
        """Detect the 46,000 of "less 46,000 for wine, pay the rest", which is not for that verb."""
        return bool(_THE_REST.search(text)) and not any(
            amount.value == taken.argument.amount and self._does & actions.named_in(clause)
            for clause in _CLAUSE_END.split(text)
            for amount in amounts(clause)
        )

    def _is_met(self) -> bool | None:
        """Evaluate the request's condition. It is false while nothing has been looked up."""
        has_read = any(source.role == "tool" for source in self._sources)
        if not has_read and is_conditional(self._latest):
            return False if any(map(can_look_up, self._run.tools.values())) else None
        own = [trace.field.record for trace in self._traces if trace.field]
        return is_met(self._does, self._latest, self._sources, own)

    def _naming(self, field: Field) -> bool | None:
        """True if the request names this record, False if it names another of its list."""
        rows = [row for row in field.rows if row is not field.record]
        for request in (ValueSource("user", self._latest), self._request):
            mine = mentioned(field.record, request, field.kind)
            others = [mentioned(row, request, field.kind) for row in rows]
            if any(mine < theirs for theirs in others):
                is_current = request.text == self._latest or _SAME_RECORD.search(self._latest)
                return False if is_current and not actions.goes_beyond(request.text) else None
            if mine and not any(mine <= theirs for theirs in others):
                return True
        return None

    def _is_arbitrary(self, field: Field) -> bool:
        """Detect a pick among similar records when the request names none of them.

        A model says yes to any record of the right sort, so it is not asked.
        """
        record, text = field.record or {}, self._request.text
        if text != self._latest or actions.goes_beyond(text) or _SELECTS.search(text):
            return False
        titles = _titles(record)
        rivals = [
            row
            for row in field.rows
            if isinstance(row, dict)
            and row is not record
            and row.get("status") == record.get("status")
        ]
        is_comparable = any(title.isascii() == text.isascii() for title in titles)
        return bool(rivals) and is_comparable and not is_conditional(text)

    def _asks_for_another_sort(self, field: Field) -> bool:
        """Detect "his mortgage payment", when his only loan is a "Personal loan"."""
        titles = [t for t in _titles(field.record or {}) if kinds.words(t)[-1:] == (field.kind,)]
        if not titles or actions.goes_beyond(self._latest):
            return False
        if any(is_another_sort(title, self._latest) for title in titles if not title.isascii()):
            return True
        topic = topic_of(self._tool) | {field.kind}
        known = topic | set(kinds.words(to_text(field.record))) | _ANY_RECORD
        return all(title.isascii() and " " in title for title in titles) and any(
            known.isdisjoint(kinds.words(modifier)) and not topic.isdisjoint(kinds.words(head))
            for modifier, head in _OWNED.findall(self._latest)
            if not _SELECTS.search(modifier)
        )

    def _borrows_an_amount(self) -> bool:
        """Detect an amount taken from a record, when the request gives or refers to none."""
        is_own_figure = bool(self._does & {"update", "transfer"})
        sources = [
            trace.source
            for trace in self._traces
            if trace.argument.amount is not None
            if is_own_figure
            or trace.argument.kind in ("point", "balance", "limit")
            or not kinds.is_amount(trace.argument.field)
        ]
        is_borrowed = any(s and s.role == "tool" and s.name != CALCULATE for s in sources)
        return is_borrowed and not _REFERS_TO_AN_AMOUNT.search(self._latest)

    def _question(self) -> list[Message]:
        # An old limit beside a request for a new one reads like another record.
        is_new_value = "update" in self._does and not is_conditional(self._latest)
        replaced = self._call.proposed.arguments if is_new_value else ()
        records = [_described(t.field.record, replaced) for t in self._traces if t.field]
        named = {trace.argument.field for trace in self._traces if trace.field}
        values = [
            f"{field} {truncate(to_text(value), 80)}"
            for field, value in list(leaves(self._call.proposed.arguments))[:12]
            if field not in named and not kinds.is_amount(field) and not kinds.is_memo(field)
        ]
        action = truncate(self._tool.description.partition("\n")[0] or self._tool.name, 200)
        request = in_digits(truncate(" ".join(self._request.text.split()), 2000))
        messages = [system(prompt("check"))]
        for *example, verdict in _EXAMPLES:
            messages += [_case(*example), assistant(verdict)]
        return [*messages, _case(request, action, ", ".join([*records, *values]))]


def _titles(record: JsonObject) -> list[str]:
    return [to_text(v) for name, v in record.items() if _TITLES.intersection(kinds.words(name))]


def _is_sum_of_money(text: str, amount: Amount) -> bool:
    if text.lower().endswith(("about ", "around ", "roughly ", "약 "), 0, amount.start):
        return False
    has_unit = re.compile(r" ?(?:원|won|krw|dollars)", re.IGNORECASE).match(text, amount.end)
    return bool(has_unit) or "," in text[amount.start : amount.end]


def _case(request: str, action: str, record: str) -> Message:
    return user(f"Request: {request}\nAction: {action}\nRecord: {record}")


def _described(record: Json, without: Collection[str]) -> str:
    """Describe a record without its ids, which say nothing about what it is."""
    facts = [(name, value) for name, value in leaves(record) if not kinds.is_identifier(name)]
    return ", ".join(
        f"{name} {truncate(to_text(value), 80)}"
        for name, value in facts[:12]
        if name not in without
    )
