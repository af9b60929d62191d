"""What steering knows of one tool loop: the corrections so far, and what the request needs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from mapae.agents.steering import calculation
from mapae.agents.steering.lookups import Lookup, Lookups
from mapae.agents.toolset import Toolset
from mapae.grounding import actions
from mapae.grounding.amounts import in_digits
from mapae.grounding.conditions import is_conditional, is_met
from mapae.grounding.known import CALCULATE
from mapae.journal.state import RunState
from mapae.messages import ToolSpec
from mapae.tools import Tool
from mapae.values import Frozen, truncate

MOST_LOOKUPS = 8
"""Replies of one loop that may be held to a choice of reads."""
LONGEST_REMINDER = 600
ANSWER = "answer"
ANSWER_NOW = "Answer from the results above."
NEXT_CALL = "Next tool call:"

Reason = Literal[
    "guess", "not_found", "doubt", "reminder", "figure", "claim", "stalled", "language"
]


class Correction(Frozen):
    """The value of a recorded `steering` step."""

    reason: Reason
    about: list[str] = []
    reads: list[str] = []
    choices: list[ToolSpec] = []
    """What the next reply is held to, where the server can do that."""
    feedback: str = ""
    """What the model is told, as a user's message unless it `is_result`."""
    is_result: bool = False
    wanted: list[str] = []
    """The kinds of value that are being looked for."""
    left_out: list[str] = []
    """The calls, or the `ANSWER`, that leave the history, so that the model cannot copy them."""


class SteeringState:
    def __init__(self, offer: Toolset) -> None:
        self._offer = offer
        self.run, self.known = offer.run, offer.run.tree.scope.known
        self.constrains = False
        self.made: list[Correction] = []
        self.last: Correction | None = None
        """Of the turn before this one."""

    @property
    def tools(self) -> list[Tool]:
        return [self.run.tools[name] for name in self._offer.names if name in self.run.tools]

    @cached_property
    def request(self) -> str:
        """After the one before it, where it only supplies what that one lacked."""
        request, earlier = self.run.request, self.run.tree.earlier
        if not earlier or request != self.known.state.started.message or actions.asked_for(request):
            return request
        before = next(s.text for s in reversed(self.known.before_run) if s.role == "user")
        is_open = not _has_proposed(earlier[-1]) and actions.asked_for(before)
        return f"{before}\n{request}" if is_open and not actions.withdraws(request) else request

    def count(self, reason: Reason) -> int:
        return sum(correction.reason == reason for correction in self.made)

    def warnings(self, reason: Reason) -> list[Correction]:
        """The times that the model was told why its call did not run."""
        return [c for c in self.made if c.reason == reason and c.is_result]

    @property
    def has_proposed(self) -> bool:
        return _has_proposed(self.known.state)

    def requested_changes(self) -> list[Tool]:
        """Those that the request names, or else the one that the model first reached for."""
        asked, changes = actions.asked_for(self.request), [t for t in self.tools if t.changes]
        if named := [tool for tool in changes if asked & actions.actions_of(tool)]:
            return named
        first = next(iter(self.known.state.calls.values()), None)
        if not (first and first.result and first.result.stage == "guess"):
            return []
        return [
            tool
            for tool in changes
            if tool.name == first.proposed.tool and not actions.only_asks(self.request)
            if not actions.forbids(self.request, actions.actions_of(tool))
        ]

    def conditions_met(self) -> list[bool | None]:
        """For each change that the request names. None where only the model can tell."""
        return [
            is_met(actions.actions_of(tool), self.request, self.known.sources)
            if is_conditional(self.request)
            else True
            for tool in self.requested_changes()
        ]

    def due_changes(self, is_announced: bool = False) -> list[Tool]:
        """The request plainly asks for them, their ids are at hand, and nothing is in doubt.

        If the model has announced one, its word decides a condition that no figure settles.
        """
        if not self.constrains or self.warnings("guess") or self.warnings("doubt"):
            return []
        pairs = zip(self.requested_changes(), self.conditions_met(), strict=True)
        wanted = [tool for tool, met in pairs if met or (met is None and is_announced)]
        if self.has_proposed or not wanted:
            return []
        return list(filter(Lookups(self.known, self.tools).can_fill, wanted))

    def reminder(self, hint: str = "") -> str:
        """The request again: after a result, a small model only describes that result."""
        request = in_digits(truncate(self.request, LONGEST_REMINDER))
        ending = NEXT_CALL if self.due_changes() else ""
        if not hint and actions.only_asks(self.request) and not self.requested_changes():
            ending = "" if any(x.is_sure for x in self.lookups().untried) else ANSWER_NOW
        return "\n\n".join(filter(None, [hint, request, ending]))

    def nudge(self, tools: Sequence[Tool]) -> str:
        """For a change that is due. In the tool's own words: a small model may not know 반려."""
        about = tools[0].description.partition("\n")[0] if len(tools) == 1 else ""
        return f"{truncate(about, 200)}\n\n{NEXT_CALL}".strip()

    def lookups(self) -> Lookups:
        has_room = sum(bool(correction.reads) for correction in self.made) < MOST_LOOKUPS
        return Lookups(self.known, self.tools, offer=has_room)

    def calculation(self, also: str = "") -> ToolSpec | None:
        """`also` is further text that may say what to work out."""
        if CALCULATE not in self._offer.names or sum(CALCULATE in c.reads for c in self.made) > 1:
            return None
        return calculation.over_held_numbers(self.known, f"{self.request} {also}")

    def to_lookups(
        self,
        reason: Reason,
        lookups: list[Lookup],
        wanted: set[str],
        about: Sequence[str] = (),
        left_out: Sequence[str] = (),
    ) -> Correction:
        reads = list(dict.fromkeys(lookup.tool.name for lookup in lookups))
        correction = Correction(reason=reason, about=[*about], reads=reads, wanted=sorted(wanted))
        if not self.constrains:
            return correction.changed(feedback=look_up_first(lookups))
        return correction.changed(choices=[x.spec for x in lookups], left_out=list(left_out))


def look_up_first(lookups: list[Lookup]) -> str:
    return f"Look it up first, with {' or '.join(map(str, lookups[:4]))}."


def _has_proposed(state: RunState) -> bool:
    """A change has reached the gate, and was not simply aimed at nothing."""
    changes = [call for call in state.calls.values() if call.is_change]
    return any(
        call.result.status not in ("invalid", "failed") if call.result else call.approval
        for call in changes
    )
