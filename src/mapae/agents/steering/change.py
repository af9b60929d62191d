"""A proposed change, with the words of the request that it is checked against."""

from collections.abc import Sequence

from mapae.agents.steering.state import SteeringState
from mapae.grounding import actions
from mapae.grounding.guesses import Trace
from mapae.grounding.value_source import ValueSource
from mapae.journal.state import Call
from mapae.tools import Tool

MAX_REQUEST_CHARS = 10_000


class Change:
    def __init__(
        self, state: SteeringState, call: Call, tool: Tool, traces: Sequence[Trace]
    ) -> None:
        self.run, self.call, self.tool, self.traces = state.run, call, tool, traces
        self.sources = state.known.sources
        said = [source.text[:MAX_REQUEST_CHARS] for source in self.sources if source.role == "user"]
        replies = sum(map(len, state.known.state.questions.values()))
        is_continued = state.request != state.run.request
        self.latest = "\n".join(said[-1 - replies - is_continued :])
        """The request, with the user's replies to questions."""
        self.request = ValueSource("user", "\n".join(said[-2 - replies :]))
        """Also the request before it, which a follow-up builds on."""
        self.switch = actions.switched_to(tool, call.proposed.arguments)
        # Beside a new limit, `active=True` is not the point of the call.
        if any(trace.argument.amount is not None for trace in traces):
            self.switch = set()
        self.does = frozenset(self.switch) or actions.actions_of(tool)

    @property
    def is_asked_for(self) -> bool:
        """Whether the request has a word for this action."""
        return bool(self.does & actions.asked_for(self.latest))
