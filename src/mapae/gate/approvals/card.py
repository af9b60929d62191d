"""Builds the approval card, with the origin of each value."""

from contextlib import suppress
from datetime import UTC, datetime
from string import Formatter

from mapae.control_flow import CallRejected
from mapae.gate.checks.duplicates import settled_as_not_done
from mapae.gate.proposal import Proposal
from mapae.grounding.arguments import Argument, as_number
from mapae.grounding.guesses import Trace, trace
from mapae.grounding.known import Field
from mapae.journal.event_values import Card, EarlierChange, Origin
from mapae.journal.indexes.changes import Change
from mapae.privacy.vault import Vault
from mapae.values import Json, JsonObject, leaves, to_text, truncate

EARLIER_IN_FULL = 3


async def build_card(proposal: Proposal, why: str, untrusted: list[str]) -> Card:
    scope, contract, assessment = proposal.scope, proposal.tool.contract, proposal.assessment
    fields = scope.tools[contract.precheck.tool].contract.fields if contract.precheck else {}
    current = assessment.state if assessment and proposal.found is None else proposal.found
    current = scope.vault.mask(current, fields)
    replies = [Origin(field=asked, value=text, source="user") for asked, text in proposal.replies]
    values = [
        one.model_copy(update={"value": scope.vault.with_amounts(one.value, one.field)})
        for one in origins(proposal)
    ]
    return Card.model_validate(
        {
            "requester": scope.user.id,
            "request": scope.state.started.message,
            "summary": _summary(proposal),
            "risk": proposal.risk,
            "values": [*values, *replies],
            "current": current,
            "why": why,
            "doubt": proposal.call.doubt,
            "untrusted": untrusted,
            "earlier": await _earlier(proposal),
            "image": assessment.image if assessment else None,
        }
    )


def _summary(proposal: Proposal) -> str:
    """The contract's template. A value cannot add a line to it."""
    parts = []
    for words, name, spec, _ in Formatter().parse(proposal.tool.contract.card):
        value = proposal.scope.vault.with_amounts(proposal.shown.get(name or "", ""), name or "")
        text = " ".join(to_text(value).split())
        with suppress(ValueError, TypeError):
            text = format(value, spec) if spec and type(value) in (int, float) else text
        parts += [words, text]
    return "".join(parts)


async def _earlier(proposal: Proposal) -> list[EarlierChange]:
    """The same change in the last day, and whatever this tool has already done in this run."""
    scope = proposal.scope
    done = [
        call
        for call in scope.state.calls.values()
        if call.result and call.result.status == "ok" and call.result.tool == proposal.tool.name
        if proposal.tool.contract.same_if is not False
    ]
    in_this_run = [
        EarlierChange(
            call=call.id,
            user=scope.user.id,
            at=call.intent.at,
            status=status,
            same_run=True,
            arguments=call.proposed.arguments,
        )
        for status, calls in (("ok", done), ("not_done", settled_as_not_done(proposal)))
        for call in calls
        if call.intent
    ]
    latest = proposal.earlier[-EARLIER_IN_FULL:]
    return in_this_run + [await _from(proposal, c, c in latest) for c in proposal.earlier]


async def _from(proposal: Proposal, change: Change, in_full: bool) -> EarlierChange:
    arguments = None
    if in_full:
        log = await proposal.scope.journal.load(change.run)
        given = log.state.calls[change.call].proposed.arguments
        arguments = Vault(proposal.scope.vault.policy, log.pii_values).display(given)
    return EarlierChange(
        call=change.call,
        user=change.user,
        at=datetime.fromtimestamp(change.at, UTC),
        status=change.status,
        same_run=change.run == proposal.scope.log.id,
        arguments=arguments,
    )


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


def check_not_premature(proposal: Proposal) -> None:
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
        raise CallRejected("invalid", "provenance", reason)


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
