"""The view model of a run for the templates, including the layout of its plans."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import NamedTuple, Self, TypeVar

from mapae.gate.approvals.pending import is_waiting
from mapae.gate.states import CLEARED, call_state, change_calls
from mapae.journal import events as ev
from mapae.journal.event_values import CallState
from mapae.journal.events import Event, Recorded
from mapae.messages import Usage
from mapae.runtime import Pending, RunRow, RunSnapshot
from mapae.server.auth import permissions
from mapae.server.rendering.plans import step_verdict
from mapae.server.service import UserService
from mapae.values import Json, JsonObject


class PlanBox(NamedTuple):
    step: JsonObject
    column: int
    row: int
    status: str


class PlanLayout(NamedTuple):
    goal: str
    boxes: dict[str, PlanBox]


def lay_out_plan(plan: Recorded, events: Sequence[Event]) -> PlanLayout:
    """Place each step of a plan in a column to the right of the steps it depends on."""
    steps = {step["step_id"]: step for step in plan.value["steps"]}
    boxes: dict[str, PlanBox] = {}
    heights: Counter[int] = Counter()
    for id in TopologicalSorter({id: s["depends_on"] for id, s in steps.items()}).static_order():
        column = max((boxes[other].column + 1 for other in steps[id]["depends_on"]), default=0)
        verdict = step_verdict(events, plan, id)
        boxes[id] = PlanBox(steps[id], column, heights[column], verdict)
        heights[column] += 1
    return PlanLayout(plan.value["goal"], boxes)


class RowState(NamedTuple):
    """A row of a batch, and how far it has come."""

    number: int
    call: str
    tool: str
    arguments: Json
    state: CallState


E = TypeVar("E", bound=ev.Event)


@dataclass(frozen=True)
class RunView:
    """A consistent snapshot of a run: its cards and events come from the same read."""

    id: str
    seq: int
    status: str
    viewer_role: permissions.ViewerRole
    erased: bool
    usage: Usage
    worked: float
    events: list[ev.Event]
    waits: list[ev.Waiting]
    states: dict[str, CallState]
    cards: dict[str, Pending]
    """The cards of the calls that wait, or that people have cleared and that have no result yet."""

    @classmethod
    async def read(cls, service: UserService, run: str, with_card: str = "") -> Self:
        """`with_card` is a call whose card is wanted even if it has been decided."""
        viewer_role, snapshot = await service.open(run)
        state = snapshot.state
        events = await snapshot.events()
        seen = [permissions.filter_event(viewer_role, event) for event in events]
        states = {id: call_state(state, call) for id, call in state.calls.items()}
        cards = [
            await snapshot.card(id, service.user)
            for id, call in state.calls.items()
            if id == with_card
            or is_waiting(state, call)
            or (call.approval and states[id] in CLEARED)
        ]
        return cls(
            id=run,
            seq=snapshot.seq,
            status=state.status,
            viewer_role=viewer_role,
            erased=snapshot.erased,
            usage=state.usage,
            worked=state.worked,
            events=[event for event in seen if event],
            waits=snapshot.waiting(),
            states=states | {card.call: card.state for card in cards if card},
            cards={card.call: card for card in cards if card},
        )

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def started(self) -> ev.RunStarted:
        return self.of(ev.RunStarted)[0]

    @property
    def ending(self) -> ev.Ending | None:
        return next(iter(self.of(ev.Ending)), None)

    @cached_property
    def results(self) -> dict[str, ev.ToolResult]:
        """The latest result of each call."""
        return {result.call: result for result in self.of(ev.ToolResult)}

    @cached_property
    def calls(self) -> dict[str, ev.ToolCalled]:
        return {call.call: call for call in self.of(ev.ToolCalled)}

    @cached_property
    def batches(self) -> dict[str, list[RowState]]:
        """The rows of each batch, by the call that reviews it."""
        ran = {one.call: one.arguments for one in self.ending.receipts} if self.ending else {}
        batches: dict[str, list[RowState]] = {}
        for id, call in self.calls.items():
            if call.batch:
                arguments = ran.get(id) or call.arguments or {}
                row = RowState(call.row, id, call.tool, arguments, self.states[id])
                batches.setdefault(call.batch, []).append(row)
        return batches

    @cached_property
    def intents(self) -> dict[str, ev.Intent]:
        return {intent.call: intent for intent in self.of(ev.Intent)}

    def approvals(self, call: str) -> list[ev.Voted]:
        """Return the votes on which the call was cleared to run."""
        intent = self.intents.get(call)
        card = self.calls[call].batch or call
        votes = {vote.user: vote for vote in self.of(ev.Voted) if vote.call == card}
        return [votes[user] for user in intent.approvers] if intent else []

    @property
    def plans(self) -> list[PlanLayout]:
        return [
            lay_out_plan(e, self.events)
            for e in self.of(ev.Recorded)
            if e.kind == "plan" and e.value
        ]


class RunBrief(NamedTuple):
    """What a list shows of a run."""

    message: str = ""
    """The user's message. It is empty if it has been erased, or if the run is damaged."""
    changes: Sequence[CallState] = ()
    is_damaged: bool = False


async def run_briefs(service: UserService, rows: Sequence[RunRow]) -> list[RunBrief]:
    snapshots = await service.open_all(rows)
    return [await _brief(snapshots.get(row.id)) for row in rows]


async def _brief(snapshot: RunSnapshot | None) -> RunBrief:
    if not snapshot:
        return RunBrief(is_damaged=True)
    changes = [call_state(snapshot.state, call) for call in change_calls(snapshot.state)]
    return RunBrief(await snapshot.request(), changes)
