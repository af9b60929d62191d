"""Decides which calls go back to the model instead of on to the gate."""

import re

from mapae.agents.steering.change_check import ChangeCheck
from mapae.agents.steering.state import SteeringState, look_up_first
from mapae.agents.steering.tracer import Tracer, named_guesses, written_call
from mapae.control_flow import CallRejected
from mapae.grounding.guesses import Trace, trace
from mapae.grounding.known_values import CALCULATE
from mapae.journal.state import Call
from mapae.tools import Tool
from mapae.values import to_text

MAX_WARNINGS = 2
"""How often a model is warned of guesses or doubts before a person sees them."""

_DOUBTS = {
    "action": "the user did not ask for this action",
    "record": "no {kind} matches the request. Say that none was found, and ask which {kind}",
    "condition": "the user's condition is not met. Answer the user with what you found",
    "amount": "this is not the amount that the user asked for. If none was given, ask the user",
}
_WORDS = re.compile(r"(?!round|sqrt)\b[^\W\d]{4}|[가-힣]")


class CallRefusals:
    """Each check returns the text to send back, or "" to let the call go on."""

    def __init__(self, state: SteeringState) -> None:
        self._state, self._tracer = state, Tracer(state)

    async def refusals(self, calls: list[Call]) -> dict[str, CallRejected]:
        """Return, by the model's call id, the calls to send back instead of to the gate."""
        refused: dict[str, CallRejected] = {}
        traced = self._tracer.traced(calls)
        for call, tool, traces in traced:
            if tool.name == CALCULATE:
                text = self._for_made_up_numbers(call)
            else:
                text = self._for_guesses(call, tool, traces)
            if text:
                refused[call.proposed.model_id] = CallRejected("invalid", "guess", text)
        for call, tool, _ in () if refused else traced:
            if tool.changes and (text := await self._check(call, tool)):
                refused[call.proposed.model_id] = CallRejected("invalid", "check", text)
        return refused

    def _for_guesses(self, call: Call, tool: Tool, traces: list[Trace]) -> str:
        guesses, last = [t for t in traces if not t.source], self._state.last
        if not guesses or (not tool.changes and last and last.choices):
            return ""
        lookups = self._tracer.lookups_for(traces)
        if not (lookups or tool.changes or any(g.argument.is_private for g in guesses)):
            return ""  # it may be common knowledge
        warnings = self._state.warnings("guess")
        insists = any(set(named_guesses(guesses)) <= set(warning.about) for warning in warnings)
        if (insists and not lookups) or len(warnings) >= MAX_WARNINGS:
            return ""
        faults = ", ".join(
            f"{named} is a {guess.given_as}" if guess.given_as else f"{named} is made up"
            for guess, named in zip(guesses, named_guesses(guesses), strict=True)
        )
        if lookups:
            return f"Not run: {faults}. {look_up_first(lookups)}"
        if all(guess.argument.amount is not None for guess in guesses):
            check = ChangeCheck(self._state, call, tool, traces)
            if check.records.unnamed_kinds() and not check.records.named_record():
                return _feedback("record", check)
        names = " and ".join(guess.argument.field for guess in guesses)
        return f"Not run: {faults}. Unless a result above has it, ask the user for the {names}."

    def _for_made_up_numbers(self, call: Call) -> str:
        """Reject a calculation over made-up numbers, if real ones can be looked up."""
        state, expression = self._state, to_text(call.proposed.arguments.get("expression", ""))
        if (state.last and state.last.choices) or len(state.warnings("guess")) >= MAX_WARNINGS:
            return ""
        has_read = any(s.role == "tool" and s.name != CALCULATE for s in state.known.sources)
        is_sound = state.known.holds_operands(expression, state.known.sources)
        if is_sound and not _WORDS.search(expression):
            # Before any lookup, the request's numbers are its ids and its conditions.
            is_early = state.constrains and not has_read
            if not (is_early and state.lookups().sure()):
                return ""
        if lookups := self._tracer.lookups_for_sum(call)[0]:
            return f"Not run: its numbers are made up. {look_up_first(lookups)}"
        may_redo = state.constrains and has_read and state.calculation()
        return "Not run: its numbers are made up." if may_redo else ""

    async def _check(self, call: Call, tool: Tool) -> str:
        """Check a change against the request. A doubt is sent back once, then shown on the card."""
        state, is_whole = self._state, set(tool.spec.parameters["required"]).issubset
        if tool.internal or tool.assess or not is_whole(call.proposed.arguments):
            return ""
        traces = trace(state.known, tool, call)
        if not all(t.source for t in traces):  # a person sees it anyway
            return ""
        check = ChangeCheck(state, call, tool, traces)
        if not (any(c.reason != "language" for c in state.made) or check.is_due):
            return ""

        async def verdict() -> dict[str, str | None]:
            return {"call": call.id, "doubt": await check.doubt()}

        await state.run.step(f"check {call.id}", verdict, kind="check")
        told = [warning.about for warning in state.warnings("doubt")]
        if call.doubt not in _DOUBTS or [written_call(call)] in told or len(told) >= MAX_WARNINGS:
            return ""
        if call.doubt == "condition" and not any(s.role == "tool" for s in state.known.sources):
            return "Not run: look up whether the user's condition is met, or ask them."
        if check.records.swaps_sides():
            return "Not run: the sender and the recipient are swapped."
        return _feedback(call.doubt, check)


def _feedback(doubt: str, check: ChangeCheck) -> str:
    kind = next(filter(None, check.records.unnamed_kinds()), "record")
    return f"Not run: {_DOUBTS[doubt].format(kind=kind)}."
