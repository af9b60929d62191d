"""Builds the approval card, with the origin of each value."""

from contextlib import suppress
from datetime import UTC, datetime
from string import Formatter

from mapae.config.contract import Contract
from mapae.control_flow import CallRejected
from mapae.gate.approvals.line import comments_on
from mapae.gate.checks.duplicates import settled_as_not_done
from mapae.gate.proposal import Findings, Proposal, argument_at
from mapae.grounding.arguments import Argument, as_number
from mapae.grounding.guesses import Trace, trace
from mapae.grounding.value_source import Field, ValueSource
from mapae.journal.event_values import Card, EarlierChange, Origin, SentCall
from mapae.journal.events import Answer, ToolCalled, now
from mapae.journal.indexes.changes import Change
from mapae.json_paths import select_fields
from mapae.knowledge.memory import forgetting
from mapae.privacy.vault import Vault
from mapae.threads import offload
from mapae.values import Json, JsonObject, leaves, to_text, truncate

EARLIER_IN_FULL = 3
MAX_EARLIER_MESSAGES, MAX_MESSAGE_LENGTH = 5, 2000


async def build_card(
    proposal: Proposal, findings: Findings, why: str, untrusted: list[str]
) -> Card:
    context, contract, assessment = proposal.context, proposal.tool.contract, proposal.assessment
    lookup = context.tools[contract.precheck.tool].contract if contract.precheck else Contract()
    current = assessment.state if assessment and findings.found is None else findings.found
    current = await context.vault.amask(current, lookup.fields)
    current = select_fields(current, lookup.result) if lookup.result else current
    shown = await offload(proposal.shown, context.vault.with_amounts, proposal.shown)
    sent = proposal.sent(shown)
    replies = [Origin(field=asked, value=text, source="user") for asked, text in proposal.replies]
    values = await offload(shown, _shown_origins, proposal)
    return Card.model_validate(
        {
            "requester": context.user.id,
            "request": context.state.started.message,
            "summary": _summary(contract.card, shown, sent),
            "sent": sent,
            "risk": proposal.risk,
            "values": [*values, *replies],
            "current": current,
            "current_at": None if current is None else now(),
            "earlier_messages": _earlier_messages(proposal),
            "why": why,
            "doubt": proposal.call.doubt,
            "untrusted": untrusted,
            "comments": comments_on(proposal.call),
            "earlier": await _earlier_changes(proposal, findings.duplicates.earlier),
            "image": assessment.image if assessment else None,
            **proposal.tool.card_fields,
        }
    )


def _shown_origins(proposal: Proposal) -> list[Origin]:
    with_amounts = proposal.context.vault.with_amounts
    return [
        one.model_copy(update={"value": with_amounts(one.value, one.field)})
        for one in origins(proposal)
    ]


def _earlier_messages(proposal: Proposal) -> list[str]:
    """Return the requester's earlier messages that explain this change.

    Approvers see nothing else of the conversation, so a request that stands alone gets none. One
    that does not is quoted back to the turn that gave its values, and through any questions.
    """
    known, started = proposal.context.known, proposal.context.state.started
    if not known.earlier or started.only_call:
        return []
    arguments = [found.argument for found in _traces(proposal)] or [
        Argument(field, value, "", None)
        for field, value in leaves(proposal.call.proposed.arguments)
    ]

    def missing_from(text: Json, wanted: list[Argument]) -> list[Argument]:
        return [one for one in wanted if not known.gives(ValueSource("user", text), one)]

    missing = missing_from(started.message, arguments)
    if arguments and not missing:
        return []
    is_reply = len(missing) == len(arguments)
    messages: list[str] = []
    quoted = 0
    for turn in reversed(known.earlier[-MAX_EARLIER_MESSAGES:]):
        if not isinstance(turn.ending, Answer) or any(r.status == "ok" for r in turn.receipts):
            break
        text = forgetting.without(turn.started.message, forgetting.since(started, turn.started))
        messages.append(truncate(text, MAX_MESSAGE_LENGTH))
        left = missing_from([text, turn.ending.content], missing)
        has_asked = is_reply and quoted == len(messages) - 1 and "?" in turn.ending.content
        if has_asked or len(left) < len(missing):
            quoted, missing = len(messages), left
    return messages[:quoted][::-1]


def _summary(template: str, shown: JsonObject, sent: SentCall | None) -> str:
    """Fill in the contract's `card` template. Values cannot add line breaks."""
    parts = []
    for words, name, spec, _ in Formatter().parse(template):
        value = argument_at(name, shown, sent) if name else None
        text = "" if value is None else " ".join(to_text(value).split())
        with suppress(ValueError, TypeError):
            text = format(value, spec) if spec and type(value) in (int, float) else text
        parts += [words, text]
    return "".join(parts)


async def _earlier_changes(proposal: Proposal, similar: list[Change]) -> list[EarlierChange]:
    """List this tool's changes in this run, and similar changes from the last day."""
    context = proposal.context
    done = [
        call
        for call in context.state.calls.values()
        if call.result and call.result.status == "ok" and call.result.tool == proposal.tool.name
        if proposal.tool.contract.same_if is not False
    ]
    in_this_run = [
        EarlierChange(
            call=call.id,
            user=context.user.id,
            at=call.intent.at,
            status=status,
            same_run=True,
            arguments=call.proposed.arguments,
        )
        for status, calls in (("ok", done), ("not_done", settled_as_not_done(proposal)))
        for call in calls
        if call.intent
    ]
    latest = similar[-EARLIER_IN_FULL:]
    return in_this_run + [await _earlier_change(proposal, c, c in latest) for c in similar]


async def _earlier_change(proposal: Proposal, change: Change, in_full: bool) -> EarlierChange:
    arguments = None
    if in_full:
        log = await proposal.context.journal.load(change.run)
        given = log.state.calls[change.call].proposed.arguments
        arguments = Vault(proposal.context.vault.policy, log.pii_values).display(given)
    return EarlierChange(
        call=change.call,
        user=change.user,
        at=datetime.fromtimestamp(change.at, UTC),
        status=change.status,
        same_run=change.run == proposal.context.log.id,
        arguments=arguments,
    )


MAX_VALUES = 200
"""With more values than this, the card shows each top-level argument as one value."""
RECORD_FIELDS = 12


def has_guess(proposal: Proposal) -> bool:
    return any(found.source is None for found in _traces(proposal))


def origins(proposal: Proposal) -> list[Origin]:
    """Trace each argument to the user, a tool result, a default, `bind` or the model."""
    proposed, known = proposal.call.proposed, proposal.context.known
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
        return Origin(field=field, value=value, record=_source_record(found.field), **place)

    return [origin(*value) for value in values]


def check_not_premature(proposal: Proposal) -> None:
    """Reject a change with made-up values that was sent in one batch with reads.

    The model wrote it before it had the results of those reads.
    """
    state, proposed = proposal.context.state, proposal.call.proposed
    if proposed.batch:
        return
    beside = state.steps[proposed.path, proposed.name]
    has_reads = any(isinstance(call, ToolCalled) and call.risk == "read" for call in beside)
    if proposal.risk == "read" or proposal.call.approval or not has_reads:
        return
    if guessed := [origin.field for origin in origins(proposal) if origin.source == "model"]:
        reason = (
            f"Not run: you wrote {', '.join(guessed)} before you had the other calls' results. "
            f"Read them, then call {proposed.tool} again with the right values."
        )
        raise CallRejected("invalid", "provenance", reason)


def _traces(proposal: Proposal) -> list[Trace]:
    return trace(proposal.context.known, proposal.tool, proposal.call)


def _source_record(field: Field | None) -> JsonObject | None:
    """Return the first scalar fields of the record that an identifier came from."""
    beside = [
        (name, truncate(value, 200) if isinstance(value, str) else value)
        for name, value in (field.record or {} if field else {}).items()
        if field and name != field.name and not isinstance(value, dict | list)
    ]
    return dict(beside[:RECORD_FIELDS]) or None
