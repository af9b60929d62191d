"""Where each value of a call came from. It informs a card, and never waives one."""

from mapae.gate.flow import Refusal
from mapae.gate.scope import Proposal
from mapae.grounding.arguments import Argument, as_number
from mapae.grounding.guesses import Trace, trace
from mapae.grounding.known import Field
from mapae.journal.parts import Origin
from mapae.values import Json, JsonObject, leaves, truncate

MAX_VALUES = 200
"""Past this many, a card shows a call's values argument by argument."""
RECORD_FIELDS = 12


def has_guess(proposal: Proposal) -> bool:
    return any(found.source is None for found in _traces(proposal))


def origins(proposal: Proposal) -> list[Origin]:
    proposed, known = proposal.call.proposed, proposal.scope.known
    sources = sorted(known.before(proposed.seq), key=lambda s: s.role != "user")
    traces = {found.argument.field: found for found in _traces(proposal)}
    guessed = {field.partition(".")[0] for field, found in traces.items() if not found.source}
    values = [
        (name, *leaf) for name, value in proposal.shown.items() for leaf in leaves(value, name)
    ]
    if len(values) > MAX_VALUES:
        values = [(name, name, value) for name, value in proposal.shown.items()]

    def origin(name: str, field: str, value: Json) -> Origin:
        if name in proposal.tool.hidden:
            return Origin(field=field, value=value, source="bound")
        if name not in proposed.arguments:
            return Origin(field=field, value=value, source="default")
        if not (found := traces.get(field)):
            argument = Argument(field, value, "", None if type(value) is str else as_number(value))
            found = Trace(argument, next((s for s in sources if known.gives(s, argument)), None))
        if not (source := found.source):
            guess = field in traces or field in guessed
            return Origin(field=field, value=value, source="model", guess=guess)
        place: JsonObject = {"source": source.role, "name": source.name, "call": source.call}
        return Origin(field=field, value=value, record=_record(found.field), **place)

    return [origin(*value) for value in values]


def check_grounded(proposal: Proposal) -> None:
    """A change sent along with reads was written before their results were known."""
    state, proposed = proposal.scope.state, proposal.call.proposed
    beside = state.steps[proposed.path, proposed.name]
    if proposal.call.approval or not any(getattr(call, "risk", "") == "read" for call in beside):
        return
    if guessed := [origin.field for origin in origins(proposal) if origin.source == "model"]:
        reason = (
            f"Not run: you wrote {', '.join(guessed)} before you had the other calls' results. "
            f"Read them, then call {proposed.tool} again with the right values."
        )
        raise Refusal("invalid", "provenance", reason)


def _traces(proposal: Proposal) -> list[Trace]:
    return trace(proposal.scope.known, proposal.tool, proposal.call)


def _record(field: Field | None) -> JsonObject | None:
    """The first few plain values beside an identifier."""
    beside = [
        (name, truncate(value, 200) if isinstance(value, str) else value)
        for name, value in (field.record or {} if field else {}).items()
        if field and name != field.name and not isinstance(value, dict | list)
    ]
    return dict(beside[:RECORD_FIELDS]) or None
