"""The card that a person decides on."""

from contextlib import suppress
from datetime import UTC, datetime
from string import Formatter

from mapae.gate.provenance import origins
from mapae.gate.repeats import given_up
from mapae.gate.scope import Proposal
from mapae.journal.changes import Change
from mapae.journal.parts import Card, Earlier, Origin
from mapae.privacy.vault import Vault
from mapae.values import to_text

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


async def _earlier(proposal: Proposal) -> list[Earlier]:
    """The same change in the last day, and whatever this tool has already done in this run."""
    scope = proposal.scope
    done = [
        call
        for call in scope.state.calls.values()
        if call.result and call.result.status == "ok" and call.result.tool == proposal.tool.name
        if proposal.tool.contract.same_if is not False
    ]
    in_this_run = [
        Earlier(
            call=call.id,
            user=scope.user.id,
            at=call.intent.at,
            status=status,
            same_run=True,
            arguments=call.proposed.arguments,
        )
        for status, calls in (("ok", done), ("not_done", given_up(proposal)))
        for call in calls
        if call.intent
    ]
    latest = proposal.earlier[-EARLIER_IN_FULL:]
    return in_this_run + [await _from(proposal, c, c in latest) for c in proposal.earlier]


async def _from(proposal: Proposal, change: Change, in_full: bool) -> Earlier:
    arguments = None
    if in_full:
        log = await proposal.scope.journal.load(change.run)
        given = log.state.calls[change.call].proposed.arguments
        arguments = Vault(proposal.scope.vault.policy, log.hidden).display(given)
    return Earlier(
        call=change.call,
        user=change.user,
        at=datetime.fromtimestamp(change.at, UTC),
        status=change.status,
        same_run=change.run == proposal.scope.log.id,
        arguments=arguments,
    )
