"""Chooses what follows a reply's calls: a lookup, a hint or a reminder of the request."""

import re

from mapae.agents.steering.amount_check import AmountCheck
from mapae.agents.steering.calculation import has_cue
from mapae.agents.steering.change import Change
from mapae.agents.steering.change_check import ChangeCheck
from mapae.agents.steering.lookups import Lookup
from mapae.agents.steering.state import (
    NEXT_CALL,
    NOTHING_FOUND,
    Correction,
    Reason,
    SteeringState,
    record_hint,
)
from mapae.agents.steering.tracer import Tracer, named_guesses, written_call
from mapae.grounding import actions, kinds
from mapae.grounding.amounts import amounts
from mapae.grounding.conditions import is_conditional
from mapae.grounding.known_values import CALCULATE, found_nothing
from mapae.grounding.tool_kinds import can_look_up
from mapae.journal.event_values import SENT_BACK
from mapae.journal.state import Call

CONDITION_MET = "My condition is met."

_SUM_AS_A_VALUE = re.compile(r" at '[-+*/] ?\d")


class CallSteering:
    def __init__(self, state: SteeringState) -> None:
        self._state, self._tracer = state, Tracer(state)

    def correction(self, calls: list[Call]) -> Correction | None:
        """Choose a correction, if any, once the calls have their results."""
        state = self._state
        if sent_back := [call for call in calls if call.result and call.result.stage in SENT_BACK]:
            if sent_back[0].doubt:
                return self._after_doubt(sent_back[0])
            return self._after_guess(sent_back, is_whole_reply=len(sent_back) == len(calls))
        if state.constrains and any(_SUM_AS_A_VALUE.search(c.proposed.problem) for c in calls):
            return self._after_sum_as_a_value(calls)
        if all(map(_is_failed_sum, calls)) and state.constrains and not state.made:
            lookups, wanted = self._tracer.lookups_for_sum(calls[0])
            if lookups:
                return state.to_lookups("guess", lookups, wanted, left_out=[c.id for c in calls])
        if retry := next(filter(None, map(self._with_other_arguments, calls)), None):
            return retry
        if all(map(_found_nothing, calls)):
            return self._after_nothing_found(calls)
        if all(call.result and call.result.status == "invalid" for call in calls):
            return None  # the result says what is wrong, and the loop counts the retries
        if not any(call.is_change for call in calls):
            return self._after_reads(calls)
        if state.made and state.has_proposed and state.due_changes():
            return Correction(reason="reminder", feedback=state.reminder())
        if not (state.made and state.constrains):
            return None
        return self._after_one_of_several(calls[-1]) or self._after_last_change(calls[-1])

    def _after_last_change(self, call: Call) -> Correction | None:
        """Ask for the answer, or a small model would copy the prompt for the call."""
        state = self._state
        was_prompted = state.last and state.last.feedback.endswith(NEXT_CALL)
        if not (was_prompted and call.result and call.result.status == "ok"):
            return None
        if actions.has_several_parts(state.request):
            return None
        return Correction(reason="reminder", feedback=state.wording.report)

    def _after_one_of_several(self, call: Call) -> Correction | None:
        """Prompt for the next record, since a small model stops after the first of "both"."""
        if not (call.is_change and call.result and call.result.status == "ok"):
            return None
        for _, tool, traces in self._tracer.traced([call]):
            if record := ChangeCheck(self._state, call, tool, traces).records.next_record():
                hint = record_hint("Now this one", record)
                if not any(hint in correction.feedback for correction in self._state.made):
                    feedback = f"{hint}\n\n{self._state.nudge([tool])}"
                    return Correction(reason="reminder", feedback=feedback)
        return None

    def _after_reads(self, calls: list[Call]) -> Correction | None:
        """Steer to the next lookup, or else repeat the request."""
        state, last = self._state, self._state.last
        may_mistake = state.constrains and state.made and not state.requested_changes()
        if may_mistake and len(calls) == 1 and (found := state.lookups().for_the_named_record()):
            wanted = set(last.wanted if last else ())
            return state.to_lookups("stalled", found, wanted, left_out=[calls[0].id])
        if last and last.choices:
            reason, wanted = last.reason, set(last.wanted)
        elif state.constrains and state.made and (rest := state.repeats_needed()):
            return state.to_lookups("stalled", rest, set())
        elif state.constrains and state.has_guessed and not state.has_proposed:
            changes = state.requested_changes()
            if not changes:
                return None
            reason, wanted = "stalled", state.kinds.taken_by(changes)
        elif state.constrains and state.made and all(map(self._brought_nothing_new, calls)):
            return self._after_redundant_reads(calls)
        else:
            return None
        lookups = state.lookups()
        if reason == "not_found" and state.has_guessed:
            wanted |= state.kinds.taken_by(state.requested_changes())
        wanted -= {"birth", "date"}  # a birth date was wanted only to find the customer
        missing = {kind for kind in wanted if not lookups.values.holds(kind)}
        if self._completes_a_guessed_read(calls) and not state.requested_changes():
            missing = set()
            if self._has_the_record_asked_about(calls[0]):
                return Correction(reason="reminder", feedback=state.reminder())
        elif not (missing or state.due_changes()) and lookups.giving(
            named := lookups.missing(state.request)
        ):
            missing = named if any(x.is_sure for x in lookups.giving(named)) else set()
        # Asking for the change now would bring the same guess.
        if missing and (found := lookups.toward(missing, at_any_cost=False)):
            return state.to_lookups(reason, found, missing)
        if calls[0].proposed.tool == CALCULATE:
            if reason == "figure":
                return None
        elif found := state.lookups_still_needed():
            return state.to_lookups(reason, found, set())
        return Correction(reason="reminder", feedback=state.reminder())

    def _completes_a_guessed_read(self, calls: list[Call]) -> bool:
        """Return whether these calls are the read that the model first tried, with real values."""
        first = next(iter(self._state.known.state.calls.values()))
        was_guess = first.result and first.result.stage == "guess"
        return bool(was_guess) and any(
            call.proposed.tool == first.proposed.tool != CALCULATE for call in calls
        )

    def _has_the_record_asked_about(self, call: Call) -> bool:
        state = self._state
        if not (call.result and isinstance(call.result.result, dict)) or state.repeats_needed():
            return False
        is_named = kinds.subject_of(call.proposed.tool) in kinds.words(state.request)
        return is_named and not state.lookups().missing(state.request)

    def _after_redundant_reads(self, calls: list[Call]) -> Correction | None:
        """Drop the reads. An exact repeat means that the model has its answer."""
        state, ids = self._state, [call.id for call in calls]
        if state.has_proposed:
            return None
        written = [written_call(call) for call in state.known.state.calls.values()]
        if written.count(written_call(calls[0])) == 1 and (found := state.lookups().sure()):
            return state.to_lookups("stalled", found, set(), left_out=ids)
        if state.count("stalled") or not actions.only_asks(state.request):
            return None
        return Correction(
            reason="stalled", feedback=f"{state.repeated}\n\n{state.wording.answer}", left_out=ids
        )

    def _after_guess(self, calls: list[Call], is_whole_reply: bool) -> Correction:
        state = self._state
        traces = [t for _, _, traces in self._tracer.traced(calls) for t in traces]
        guesses = [t for t in traces if not t.source]
        unseen = Correction(
            reason="guess", about=named_guesses(guesses), left_out=[c.id for c in calls]
        )
        told = unseen.changed(left_out=[], feedback=_result(calls[0]), is_result=True)
        if not state.constrains:
            return told
        if not state.has_asked and (fields := self._amounts_not_given(calls[0])):
            return unseen.changed(ask_for=fields)
        wanted = {guess.argument.kind for guess in guesses if guess.argument.amount is None}
        # The reads beside it may have brought the values.
        if not is_whole_reply and all(map(state.lookups().values.holds, wanted)):
            return unseen.changed(feedback=state.reminder())
        held = state.lookups().values
        same_read = [x for x in state.lookups().sure() if x.tool.name == calls[0].proposed.tool]
        meant = {g.argument.field: held.meant_by(g.argument) for g in guesses}
        hint = ", ".join(f"The {field} is {value}." for field, value in meant.items())
        is_new = not any(hint in correction.feedback for correction in state.made)
        if meant and all(meant.values()) and is_new and not same_read:
            return unseen.changed(feedback=state.reminder(hint))
        if (
            len(guesses) == 1
            and (amount := guesses[0].argument.amount) is not None
            and (spec := state.calculation_giving(amount))
        ):
            return unseen.changed(reads=[CALCULATE], choices=[spec])
        if guesses and not wanted and state.may_misread_amounts:
            return unseen.changed(feedback=state.reminder())
        lookups = self._tracer.lookups_for(traces)
        if guesses and same_read and all(map(held.is_given, wanted)):
            lookups = same_read
        is_settled = not guesses and is_conditional(state.request) and not has_cue(state.request)
        if is_settled and state.has_read and (due := state.due_changes()):
            # It tried to work out the request's condition, which the figures have settled.
            return unseen.changed(feedback=f"{CONDITION_MET}\n\n{state.nudge(due)}")
        if not guesses:
            lookups, wanted = self._tracer.lookups_for_sum(calls[0])
        if lookups:
            return state.to_lookups("guess", lookups, wanted, unseen.about, unseen.left_out)
        if not wanted and (spec := state.calculation()):
            return unseen.changed(reads=[CALCULATE], choices=[spec])
        if needless := self._past_needless_reads("guess", calls, unseen.about):
            return needless
        may_ask = not (state.has_asked or (state.count("guess") and state.has_read))
        if wanted and may_ask and not any(map(held.is_given, wanted)):
            # Left in the history, the made-up id would be quoted to the user and used again.
            names = [guess.argument.field for guess in guesses if guess.argument.amount is None]
            return unseen.changed(ask_for=names)
        return told

    def _amounts_not_given(self, call: Call) -> list[str]:
        traced = self._tracer.traced([call] if call.is_change else [])
        checks = (AmountCheck(Change(self._state, *one)) for one in traced)
        return [name for check in checks for name in check.not_given()]

    def _past_needless_reads(
        self, reason: Reason, calls: list[Call], about: list[str]
    ) -> Correction | None:
        """Drop a failed read that was not needed, or the model would report only that failure."""
        state = self._state
        has_read = state.has_read
        is_after_reminder = state.last and state.last.reason == "reminder"
        if not (has_read and is_after_reminder) or any(call.is_change for call in calls):
            return None
        feedback = state.nudge(due) if (due := state.due_changes()) else state.wording.answer
        return Correction(
            reason=reason, about=about, feedback=feedback, left_out=[c.id for c in calls]
        )

    def _after_sum_as_a_value(self, calls: list[Call]) -> Correction | None:
        """Handle arguments such as `"amount": 640000 - 50000`, which the model would repeat."""
        if not all(call.proposed.problem for call in calls):
            return None
        state, ids = self._state, [call.id for call in calls]
        lookups, wanted = self._tracer.lookups_for_sum(calls[0])
        if lookups:
            return state.to_lookups("guess", lookups, wanted, left_out=ids)
        if spec := state.calculation("the sum"):
            return Correction(reason="guess", reads=[CALCULATE], choices=[spec], left_out=ids)
        return None

    def _after_doubt(self, call: Call) -> Correction:
        state, about = self._state, [written_call(call)]
        unseen = Correction(reason="doubt", about=about, left_out=[call.id])
        told = Correction(reason="doubt", about=about, feedback=_result(call), is_result=True)
        is_question = actions.only_asks(state.request)
        if state.constrains and call.doubt == "action" and is_question and not state.count("doubt"):
            if found := state.lookups().sure():
                return state.to_lookups("doubt", found, set(), about, [call.id])
            return unseen.changed(feedback=state.wording.answer)
        if state.constrains and call.doubt == "amount" and not state.count("doubt"):
            [(_, tool, traces)] = self._tracer.traced([call])
            check, has_amount = ChangeCheck(state, call, tool, traces), any(amounts(state.request))
            if (
                not (has_amount or state.has_asked)
                and not has_cue(state.request)
                and check.amounts.is_borrowed()
            ):
                return unseen.changed(ask_for=["amount"])
            if found := self._tracer.lookups_for(traces):
                return state.to_lookups("guess", found, set(), about, [call.id])
            records = [t.field.record for t in traces if t.field]
            if records and check.amounts.takes_the_threshold():
                hint = record_hint("Take the amount from this one", records[0])
                return unseen.changed(feedback=f"{hint}\n\n{state.nudge([tool])}")
            if spec := state.calculation():
                return unseen.changed(reads=[CALCULATE], choices=[spec])
            if not (has_amount or state.has_asked):
                return unseen.changed(ask_for=["amount"])
        if state.constrains and call.doubt in ("record", "condition"):
            [(_, tool, traces)] = self._tracer.traced([call])
            check = ChangeCheck(state, call, tool, traces)
            if check.records.swaps_sides():
                if state.count("doubt") or not (hint := check.records.sides_hint()):
                    return told
                return unseen.changed(feedback=f"{hint}\n\n{state.nudge([tool])}")
            named = check.records.named_record()
            hint = record_hint("I mean this one", named)
            if named and not any(hint in correction.feedback for correction in state.made):
                return unseen.changed(feedback=state.reminder(hint))
            if call.doubt == "record":  # it may be in a list that has not been read
                picked = {trace.argument.kind for trace in traces if trace.field}
                has_looked = any(c.reason == "doubt" and c.reads for c in state.made)
                wanted = set(check.records.unnamed_kinds()) or picked
                found = [] if has_looked else state.lookups().giving(wanted)
            else:
                has_read = any(source.role == "tool" for source in state.known.sources)
                found = [] if has_read else state.lookups().any()
            if found:
                return state.to_lookups("doubt", found, set(), about, [call.id])
        return told

    def _after_nothing_found(self, calls: list[Call]) -> Correction | None:
        state, lookups = self._state, self._state.lookups()
        wanted, wild = set(state.last.wanted if state.last else ()), []
        for call in calls:
            tool = state.run.tools[call.proposed.tool]
            wanted |= {kinds.subject_of(tool.name)} & state.kinds.gives(tool) & state.kinds.taken
            if not lookups.is_sure(tool, call.proposed.arguments):
                wanted |= state.kinds.taken_by([tool])
                wild += [] if call.is_change else [call]
        about = [call.proposed.tool for call in calls]
        found = [lookup for lookup in lookups.giving(wanted) if lookup.arguments]
        has_read = state.has_read
        if not any(x.is_sure for x in found) and (calls[0].is_change or (wild and not has_read)):
            found = lookups.sure() or found
        if found:
            return state.to_lookups("not_found", found, wanted, about, [call.id for call in wild])
        # A lookup that we asked for, with values that nobody gave, says nothing about the request.
        if state.last and state.last.choices and not any(map(self._has_given_values, calls)):
            return Correction(reason="not_found", about=about, left_out=[c.id for c in calls])
        if state.last and state.last.choices and has_read:  # it would only report this result
            is_beside_the_point = not set(state.last.wanted) & state.kinds.gives(tool)
            left_out = [call.id for call in calls if is_beside_the_point and state.last.wanted]
            return Correction(reason="reminder", feedback=state.reminder(), left_out=left_out)
        is_needless = wild == calls or state.due_changes() or all(map(self._narrows, calls))
        if is_needless and (needless := self._past_needless_reads("not_found", calls, about)):
            return needless
        is_empty = calls[0].result and calls[0].result.result in ([], {}, None)
        is_steered = state.last and state.last.choices and not wild
        if is_empty and is_steered:  # a small model misreads `[]`
            return Correction(reason="not_found", about=about, feedback=NOTHING_FOUND)
        return None

    def _with_other_arguments(self, call: Call) -> Correction | None:
        """Repeat a read once, if its error is about a date or the like that the model chose."""
        state, name, error = self._state, call.proposed.tool, _result(call)
        if not (state.constrains and call.result and call.result.status == "failed"):
            return None
        tool = state.run.tools.get(name)
        if not tool or not can_look_up(tool) or found_nothing(error):
            return None
        blamed = set(filter(kinds.is_setting, call.proposed.arguments)) & set(kinds.words(error))
        if not blamed or any(correction.about == [name] for correction in state.made):
            return None
        kept = {field: v for field, v in call.proposed.arguments.items() if field not in blamed}
        read = (field for source in state.known.sources[-5:] for field in source.fields[:200])
        held = dict.fromkeys((field.name, field.value) for field in read if field.name in blamed)
        options = [kept | {field: value} for field, value in list(held)[:4]] or [kept]
        found = [Lookup(tool, one, is_sure=False, filters=tuple(blamed)) for one in options]
        wanted = set(state.last.wanted if state.last else ())
        return state.to_lookups("not_found", found, wanted, [name])

    def _brought_nothing_new(self, call: Call) -> bool:
        results = [source for source in self._state.known.sources if source.role == "tool"]
        own = next((source for source in results if source.call == call.id), None)
        if not own or not 1 < len(own.fields) <= 100:
            return False
        others = [source.fields_by_value for source in results if source is not own]
        return any(own.fields_by_value.keys() <= other.keys() for other in others)

    def _narrows(self, call: Call) -> bool:
        """Return whether the call repeats a successful lookup with a filter added."""
        return any(
            other.proposed.tool == call.proposed.tool
            and other.proposed.arguments.items() < call.proposed.arguments.items()
            and other.result is not None
            and other.result.status == "ok"
            and not _found_nothing(other)
            for other in self._state.known.state.calls.values()
        )

    def _has_given_values(self, call: Call) -> bool:
        sources = list(self._state.known.before(call.proposed.seq))
        given = call.proposed.arguments.values()
        values = [*given, *map(self._state.known.real, given)]
        return any(source.mentions(value) for value in values for source in sources)


def _found_nothing(call: Call) -> bool:
    result = call.result
    if not result or result.stage not in ("read", "execute") or result.tool == CALCULATE:
        return False
    if call.is_change:
        return result.status == "failed" and found_nothing({"error": result.result}, strict=True)
    return result.status == "failed" or found_nothing(result.result)


def _is_failed_sum(call: Call) -> bool:
    return call.proposed.tool == CALCULATE and bool(call.result and call.result.status == "failed")


def _result(call: Call) -> str:
    return str(call.result and call.result.result)
