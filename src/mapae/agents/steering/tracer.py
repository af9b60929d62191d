"""Traces a reply's calls, and finds the reads that could replace their guesses."""

from mapae.agents.steering.lookups import Lookup
from mapae.agents.steering.state import SteeringState
from mapae.grounding import kinds
from mapae.grounding.guesses import Trace, trace
from mapae.journal.state import Call
from mapae.tools import Tool
from mapae.values import literal, to_text, truncate


class Tracer:
    def __init__(self, state: SteeringState) -> None:
        self._state = state

    def traced(self, calls: list[Call]) -> list[tuple[Call, Tool, list[Trace]]]:
        """Trace only the calls that could run. The gate reports what is wrong with the others."""
        offered = {tool.name: tool for tool in self._state.tools}
        return [
            (call, tool, list(map(self._firm, trace(self._state.known, tool, call))))
            for call in calls
            if (tool := offered.get(call.proposed.tool)) and not call.proposed.problem
            if call.proposed.arguments.keys() <= tool.spec.parameters["properties"].keys()
        ]

    def _firm(self, found: Trace) -> Trace:
        """Count a weakly held identifier as a guess, while a lookup could give the real one."""
        if found.is_weak and any(
            x.is_sure for x in self._state.lookups().toward({found.argument.kind})
        ):
            return Trace(found.argument)
        return found

    def lookups_for(self, traces: list[Trace]) -> list[Lookup]:
        lookups = self._state.lookups()
        ids = [t.argument for t in traces if not t.source and t.argument.amount is None]
        if any(argument.is_private for argument in ids):
            return lookups.toward({argument.kind for argument in ids})
        if ids:
            return lookups.giving({argument.kind for argument in ids})
        # The amount may be in a record that has not been read.
        given = [t for t in traces if t.source and t.argument.amount is None]
        unread = [
            t for t in given if not (t.field and any(map(kinds.is_amount, t.field.record or ())))
        ]
        return lookups.about([t.argument.value for t in unread])

    def lookups_for_sum(self, call: Call) -> tuple[list[Lookup], set[str]]:
        """Return reads for the kinds of record in the request, or any if nothing was read."""
        state, lookups = self._state, self._state.lookups()
        wanted = lookups.missing(f"{state.request} {to_text(call.proposed.arguments)}")
        if found := lookups.giving(wanted):
            return found, wanted
        has_figures = any(s.role == "tool" and len(s.amounts) > 1 for s in state.known.sources)
        return [] if has_figures else lookups.any(), set()


def written_call(call: Call) -> str:
    return f"{call.proposed.tool}({truncate(literal(call.proposed.arguments), 200)})"


def named_guesses(guesses: list[Trace]) -> list[str]:
    return [f"{g.argument.field} {truncate(literal(g.argument.value), 80)}" for g in guesses]
