"""The steering state of one tool loop: the corrections so far, and what the request needs."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Literal

from mapae.agents.steering import calculation
from mapae.agents.steering.language import Wording, language_to_use
from mapae.agents.steering.lookups import Lookup, Lookups
from mapae.agents.table_tools import QUERY_TABLE
from mapae.agents.toolset import Toolset
from mapae.grounding import actions, kinds
from mapae.grounding.amounts import in_digits
from mapae.grounding.conditions import condition_clause, has_status, is_conditional, is_met
from mapae.grounding.known_values import CALCULATE, found_nothing
from mapae.grounding.text_values import months_in, years_in
from mapae.grounding.tool_kinds import ToolKinds, tool_kinds
from mapae.grounding.value_source import ValueSource, squeezed
from mapae.journal.state import Call, RunState
from mapae.messages import ToolSpec
from mapae.tools import Tool
from mapae.values import Frozen, Json, to_text, truncate

MAX_LOOKUPS = 8
"""How many replies of one loop may be constrained to a choice of reads."""
MAX_REMINDER_CHARS = 600
ANSWER = "answer"
NOT_MET = "My condition is not met, so change nothing. Tell me the figure that you found."
NEXT_CALL = "Next tool call:"
NOTHING_FOUND = "Nothing was found. Tell me that."

_SEVERAL = re.compile(r"(?i)\b(?:both|all|two|three|every|each|[두세])\b|둘|모든|전체")

Reason = Literal[
    "guess", "not_found", "doubt", "reminder", "figure", "claim", "stalled", "language"
]


class Correction(Frozen):
    """The value of a recorded `steering` step."""

    reason: Reason
    about: list[str] = []
    reads: list[str] = []
    choices: list[ToolSpec] = []
    """The calls that the next reply is constrained to, if the server supports that."""
    feedback: str = ""
    """Text for the model. It is sent as a user message, unless `is_result` is set."""
    is_result: bool = False
    translate: str = ""
    """An answer in the wrong language. The next reply is its translation."""
    ask_for: list[str] = []
    """Arguments that only the user can give. The next reply is a question about them."""
    wanted: list[str] = []
    """The kinds of value that are being looked for."""
    left_out: list[str] = []
    """The calls, or the `ANSWER`, to drop from the history so the model cannot copy them."""


class SteeringState:
    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset
        self.run, self.known = toolset.run, toolset.run.context.known
        self.constrains = False
        self.language = language_to_use(self.run.request, self.run.config.instructions)
        self.wording = self.language.wording if self.language else Wording()
        self.made: list[Correction] = []
        self.last: Correction | None = None
        """The correction of the previous turn."""

    @property
    def tools(self) -> list[Tool]:
        return [self.run.tools[name] for name in self._toolset.names if name in self.run.tools]

    @property
    def kinds(self) -> ToolKinds:
        return tool_kinds(self.tools)

    @cached_property
    def request(self) -> str:
        """The request, after the previous one if it only supplies what that one lacked."""
        request, earlier = self.run.request, self.run.transcript.earlier
        if not earlier or request != self.known.state.started.message or actions.asked_for(request):
            return request
        before = next(s.text for s in reversed(self.known.before_run) if s.role == "user")
        has_tried = any(call.is_change for call in earlier[-1].calls.values())
        wanted_a_change = actions.asked_for(before) or (has_tried and not actions.only_asks(before))
        is_open = wanted_a_change and not _proposed(earlier[-1])
        return f"{before}\n{request}" if is_open and not actions.withdraws(request) else request

    def count(self, reason: Reason) -> int:
        return sum(correction.reason == reason for correction in self.made)

    def warnings(self, reason: Reason) -> list[Correction]:
        """Return the corrections that told the model why its call did not run."""
        return [c for c in self.made if c.reason == reason and c.is_result]

    @property
    def has_proposed(self) -> bool:
        return bool(_proposed(self.known.state))

    @property
    def has_asked(self) -> bool:
        """Whether the user is being asked for a value that nobody gave."""
        return any(correction.ask_for for correction in self.made)

    @property
    def was_told_to_ask(self) -> bool:
        return bool(self.has_asked or self.warnings("guess") or self.warnings("doubt"))

    @property
    def has_read(self) -> bool:
        """Whether a lookup has found something."""
        return any(s.role == "tool" and not found_nothing(s.value) for s in self.known.sources)

    @property
    def has_guessed(self) -> bool:
        return any(call.result and call.result.stage == "guess" for call in self._calls)

    @property
    def _calls(self) -> list[Call]:
        """The calls of this run, and of the previous run if this request completes that one."""
        before = self.run.transcript.earlier[-1:] if self.request != self.run.request else ()
        return [call for state in (*before, self.known.state) for call in state.calls.values()]

    def requested_changes(self) -> list[Tool]:
        """Return the write tools that the request names, and the model's first choice."""
        asked, changes = actions.asked_for(self.request), [t for t in self.tools if t.changes]
        named = [
            t for t in changes if asked & actions.actions_of(t) or actions.names(self.request, t)
        ]
        first = next((call for call in self._calls if call.is_change), None)
        chosen = next((t for t in changes if first and t.name == first.proposed.tool), None)
        if not (chosen and first and first.result and first.result.status in ("invalid", "failed")):
            return named
        does = actions.actions_of(chosen)
        if chosen in named and not actions.has_several_parts(self.request):
            return [chosen]  # "cancel the buy" has the word of another tool too
        if chosen in named:  # it has told apart the tools that share a verb
            return [t for t in named if t is chosen or not does & actions.actions_of(t)]
        is_ruled_out = actions.only_asks(self.request) or actions.forbids(self.request, does)
        is_opposite = any(asked & actions.opposites(action) for action in does)
        is_stray = first.doubt == "record" and first is not self._calls[0]
        if is_ruled_out or is_opposite or is_stray or first.doubt == "action":
            return named
        # A shared verb is weak evidence against the model's choice, so neither is pressed on it.
        return [chosen, *named] if does or is_conditional(self.request) else [chosen]

    def conditions_met(self) -> list[bool | None]:
        """For each requested change, whether its condition is met, or None if unclear."""
        request, sources = self.request, self.known.sources
        return [
            not is_conditional(request)
            or has_status(does, request, sources)
            or is_met(does, request, sources)
            for does in map(actions.actions_of, self.requested_changes())
        ]

    @property
    def is_ruled_out_by_figures(self) -> bool:
        """Whether the results show that no requested change meets its condition."""
        met = self.conditions_met()
        return bool(met) and all(one is False for one in met)

    def due_changes(self, is_announced: bool = False) -> list[Tool]:
        """Return the changes that are clearly requested and whose ids are all known.

        If the model has announced one, that decides a condition that no figure settles.
        """
        if self.was_told_to_ask or not self.constrains:
            return []
        pairs = zip(self.requested_changes(), self.conditions_met(), strict=True)
        wanted = [tool for tool, met in pairs if met or (met is None and is_announced)]
        if done := _proposed(self.known.state):
            # Only a second action that the request joins to the first is still due.
            does = {a for tool in self.tools if tool.name in done for a in actions.actions_of(tool)}
            is_joined = does & actions.asked_for(self.request) and actions.joins_two(self.request)
            wanted = [t for t in wanted if is_joined and not does & actions.actions_of(t)]
        if not wanted:
            return []
        return list(filter(Lookups(self.known, self.tools).can_fill, wanted))

    def reminder(self, hint: str = "") -> str:
        """Repeat the request, since after a result a small model only describes that result."""
        ending = ""
        if due := self.due_changes():
            ending = self.nudge(due)
        elif not hint and self.is_ruled_out_by_figures:
            ending = NOT_MET
        elif not hint and self._is_question and not any(x.is_sure for x in self.lookups().untried):
            ending = self.wording.answer
        return "\n\n".join(filter(None, [hint, self.repeated, ending]))

    @property
    def repeated(self) -> str:
        return in_digits(truncate(self.request, MAX_REMINDER_CHARS))

    @property
    def may_misread_amounts(self) -> bool:
        """Whether the request has an amount such as 350만, and has not been repeated in digits."""
        is_repeated = any(c.feedback and not c.is_result for c in self.made)
        return in_digits(self.request) != self.request and not is_repeated

    @property
    def _is_question(self) -> bool:
        return actions.only_asks(self.request) and not self.requested_changes()

    def nudge(self, tools: Sequence[Tool]) -> str:
        """Prompt for a due change with the tool's description, as a model may not know 반려."""
        about = tools[0].description.partition("\n")[0] if len(tools) == 1 else ""
        return f"{truncate(about, 200)}\n\n{NEXT_CALL}".strip()

    def lookups(self) -> Lookups:
        has_room = sum(bool(correction.reads) for correction in self.made) < MAX_LOOKUPS
        return Lookups(self.known, self.tools, self.requested_changes(), offer=has_room)

    def lookups_still_needed(self) -> list[Lookup]:
        """Return reads for an earlier guess, a condition's records, or an unanswered question."""
        lookups, request = self.lookups(), ValueSource("user", self.request)
        again = {
            str(lookup): lookup
            for call in self._calls
            if call.result and call.result.status != "ok" and call.proposed.tool in self.run.tools
            for lookup in lookups.again(self.run.tools[call.proposed.tool], call.proposed.arguments)
        }
        results = [source for source in self.known.sources if source.role == "tool"]
        if again and not any(r.is_named_by(request, by_identifier=False) for r in results):
            return list(again.values())
        sure, said = lookups.sure(), set(kinds.words(self.request))
        if is_conditional(self.request):  # the condition may be about a record that it names
            given = [x for x in sure if all(map(request.mentions, x.arguments.values()))]
            met = self.conditions_met()
            if met and None not in met:
                used = {value for result in results for value in result.echoes}
                return [x for x in given if used.isdisjoint(map(squeezed, x.arguments.values()))]
            if given:
                return given
            if met:
                unread = set(kinds.words(condition_clause(self.request))) - self.words_read()
                return lookups.closest(sure, unread)
        if rest := self.repeats_needed():
            return rest
        # An action that fits no tool's words says nothing about which record is needed.
        is_unplaced = actions.asked_for(self.request) and not self.requested_changes()
        if not ((self._is_question or is_unplaced) and results):
            return []
        if any(result.is_named_by(request) for result in results):
            return []
        # A read that the model has just passed over is not pressed on it.
        offered = self.last.reads if self.last else ()
        sure = [x for x in sure if len(offered) < 2 or x.tool.name not in offered]
        return lookups.closest(sure, said) or sure

    def repeats_needed(self) -> list[Lookup]:
        """Return the last read for the other periods or records that the request covers."""
        if len(months_in(self.request)) > 1 or len(years_in(self.request)) > 1:
            return self.lookups().other_periods()
        is_total = calculation.asks_for_a_total(self.request) and _SEVERAL.search(self.request)
        return self.lookups().other_records() if is_total else []

    def words_read(self) -> set[str]:
        """Return the words in the field names and tool names of the latest results."""
        results = [source for source in self.known.sources if source.role == "tool"][-5:]
        names = (name for r in results for name in (r.name, *(f.name for f in r.fields[:200])))
        return {word for name in names for word in kinds.words(name)}

    @property
    def table_queries(self) -> list[ToolSpec]:
        """The tool that queries tables, if the conversation has a table."""
        return [spec for spec in self._toolset.specs if spec.name == QUERY_TABLE]

    def calculation(self, also: str = "") -> ToolSpec | None:
        """Return a constrained `calculate` spec. `also` may say what to calculate."""
        if not self._may_calculate:
            return None
        return calculation.over_held_numbers(self.known, f"{self.request} {also}")

    def calculation_giving(self, amount: Decimal) -> ToolSpec | None:
        return calculation.giving(amount, self.known, self.request) if self._may_calculate else None

    @property
    def _may_calculate(self) -> bool:
        return CALCULATE in self._toolset.names and sum(CALCULATE in c.reads for c in self.made) < 2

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
        # After a result, the model needs the request again to fill in a month or a search term.
        has_read = any(source.role == "tool" and source.seq for source in self.known.sources)
        feedback = self.repeated if has_read and any(x.is_open for x in lookups) else ""
        choices = [lookup.spec for lookup in lookups]
        return correction.changed(choices=choices, feedback=feedback, left_out=list(left_out))


def record_hint(lead: str, record: Json) -> str:
    return f"{lead}: {truncate(to_text(record), 600)}"


def look_up_first(lookups: list[Lookup]) -> str:
    return f"Look it up first, with {' or '.join(map(str, lookups[:4]))}."


def _proposed(state: RunState) -> set[str]:
    """Return the tools whose changes reached the gate and were neither invalid nor failed."""
    return {
        call.proposed.tool
        for call in state.calls.values()
        if call.is_change
        if (call.result.status not in ("invalid", "failed") if call.result else call.approval)
    }
