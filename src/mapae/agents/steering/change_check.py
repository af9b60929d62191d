"""Checks that a change has the action and the record that the user asked for.

Steering leads a model to real records, so its mistakes have real effects. Comparing words and
numbers settles the clear cases. The rest are put to the model as one short question, in a fresh
context.
"""

import re
from collections.abc import Collection, Sequence

from mapae.agents.prompts import prompt
from mapae.agents.steering.amount_check import AmountCheck
from mapae.agents.steering.change import Change
from mapae.agents.steering.record_check import RecordCheck
from mapae.agents.steering.state import SteeringState
from mapae.grounding import actions, kinds
from mapae.grounding.amounts import in_digits
from mapae.grounding.conditions import is_asked_either_way, is_conditional, is_met
from mapae.grounding.guesses import Trace
from mapae.grounding.tool_kinds import can_look_up
from mapae.journal.event_values import Doubt
from mapae.journal.state import Call
from mapae.messages import Message, assistant, system, user
from mapae.tools import Tool
from mapae.values import Json, leaves, to_text, truncate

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


class ChangeCheck:
    def __init__(
        self, state: SteeringState, call: Call, tool: Tool, traces: Sequence[Trace]
    ) -> None:
        self._is_steerable = state.constrains or bool(state.made)
        self._change = change = Change(state, call, tool, traces)
        self._latest, self._does, self._traces = change.latest, change.does, change.traces
        self.records, self.amounts = RecordCheck(change), AmountCheck(change)

    @property
    def is_due(self) -> bool:
        """Return whether to ask the model: it has guessed, or its choice is not clearly right."""
        return not self.records.are_named or bool(self._plain_doubt())

    async def doubt(self) -> Doubt | None:
        if doubt := self._plain_doubt():
            return doubt
        if self.records.unnamed_kinds():
            return "record"
        if self.amounts.is_borrowed():
            return "amount"
        is_plain = self._is_met() or not _HEDGES.search(self._latest)
        is_plain = is_plain or is_asked_either_way(self._does, self._latest)
        if is_plain and self.records.are_named and self._change.is_asked_for:
            return None
        reply = await self._change.run.ask(
            f"check {self._change.call.id}, question", self._question()
        )
        verdict = re.match(r"\W*(yes|no)\b", reply.content, re.IGNORECASE)
        if not verdict:
            return "unchecked"
        if verdict[1].lower() == "yes":
            return None
        return "action" if self.records.are_named else "record"

    def _plain_doubt(self) -> Doubt | None:
        asked = actions.asked_for(self._latest)
        mine = self._change.switch or self._does | actions.named_in(
            to_text(self._change.call.proposed.arguments)
        )
        if self._does and not asked & mine:
            opposite = {other for action in self._does for other in actions.opposites(action)}
            if asked & opposite or actions.forbids(self._latest, self._does):
                return "action"
        if self._is_steerable and not asked and actions.only_asks(self._latest):
            return "action"
        if self._is_met() is False:
            return "condition"
        if self.records.are_contradicted:
            return "record"
        return "amount" if self.amounts.is_ignored() else None

    def _is_met(self) -> bool | None:
        """Evaluate the request's condition. It is false while nothing has been looked up."""
        has_read = any(source.role == "tool" for source in self._change.sources)
        if not has_read and is_conditional(self._latest):
            return False if any(map(can_look_up, self._change.run.tools.values())) else None
        own = [trace.field.record for trace in self._traces if trace.field]
        return is_met(self._does, self._latest, self._change.sources, own)

    def _question(self) -> list[Message]:
        # An old limit beside a request for a new one reads like another record.
        is_new_value = "update" in self._does and not is_conditional(self._latest)
        replaced = list(self._change.call.proposed.arguments) if is_new_value else []
        named = {trace.argument.field for trace in self._traces if trace.field}
        found = [trace.field.record or {} for trace in self._traces if trace.field]
        if self._change.switch and self._change.is_asked_for:  # `locked false` reads like a no
            switches = (r.items() for r in (*found, self._change.call.proposed.arguments))
            replaced = [name for items in switches for name, v in items if isinstance(v, bool)]
            named.update(replaced)
        records = [_described(record, replaced) for record in found]
        values = [
            f"{field} {truncate(to_text(value), 80)}"
            for field, value in list(leaves(self._change.call.proposed.arguments))[:12]
            if field not in named and not kinds.is_amount(field) and not kinds.is_memo(field)
        ]
        action = truncate(
            self._change.tool.description.partition("\n")[0] or self._change.tool.name, 200
        )
        request = in_digits(truncate(" ".join(self._change.request.text.split()), 2000))
        messages = [system(prompt("check"))]
        for *example, verdict in _EXAMPLES:
            messages += [_case(*example), assistant(verdict)]
        return [*messages, _case(request, action, ", ".join([*records, *values]))]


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
