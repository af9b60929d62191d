"""Prepares events for people: masks personal data in part, and spells out invisible characters."""

from typing import TypeVar

from mapae.gate.states import call_state, denial_of, result_state
from mapae.journal.event_values import CallState, Card, EarlierChange, Receipt, Status
from mapae.journal.events import ApprovalNeeded, Ending, Event, Notice, ToolCalled, ToolResult
from mapae.journal.state import Call, RunState
from mapae.privacy.vault import Vault
from mapae.values import Frozen, Json, JsonObject, escape_invisible, map_text

E = TypeVar("E", bound=Event)
F = TypeVar("F", bound=Frozen)

_NOT_TEXT = {"images", "prompt", "card", "forgotten", "state", "cause"}


def present(vault: Vault, state: RunState, event: E) -> E:
    if isinstance(event, Ending):
        # Use the current receipts, since an unknown outcome may have been settled since.
        receipts = present_receipts(vault, state)
        unchanged = event.no_changes and all(receipt.status != "ok" for receipt in receipts)
        return _displayed(vault, event).changed(receipts=receipts, no_changes=unchanged)
    if isinstance(event, ApprovalNeeded):
        card = present_card(vault, event.card, to_requester=True)
        return event.model_copy(
            update={"arguments": display_value(vault, event.arguments), "card": card}
        )
    if isinstance(event, Notice):
        return _displayed(vault, event.changed(data=None))
    if isinstance(event, ToolResult):
        call = state.calls[event.call]
        cause = _cause(vault, call, result_state(call, event), event.status)
        # The result is plain JSON already, and may be too large to pass through Pydantic at once.
        rest = _displayed(vault, event.model_copy(update={"result": None}))
        return rest.model_copy(update={"result": _displayed_copy(vault, event.result), **cause})
    if isinstance(event, ToolCalled):
        called = _displayed(vault, event.model_copy(update={"arguments": {}}))
        return called.model_copy(update={"arguments": _displayed_copy(vault, event.arguments)})
    return _displayed(vault, event)


def present_receipts(vault: Vault, state: RunState) -> list[Receipt]:
    return [
        receipt.changed(
            arguments=display_value(vault, receipt.arguments),
            **_cause(vault, call, call_state(state, call), receipt.status),
        )
        for receipt in full_receipts(state)
        for call in [state.calls[receipt.call]]
    ]


def present_words(vault: Vault, said: F, field: str) -> F:
    """Prepare the field that holds what a person wrote."""
    return said.changed(**{field: display_value(vault, getattr(said, field))})


def _cause(vault: Vault, call: Call, state: CallState, status: Status) -> JsonObject:
    denial = denial_of(call) if state in ("declined", "withdrawn") else None
    return {
        "state": None if state == status else state,
        "denial": denial and present_words(vault, denial, "text"),
    }


def full_receipts(state: RunState) -> list[Receipt]:
    """Return the receipts with each call's masked arguments. These must never be stored."""
    late = {e.call for e in state.events if isinstance(e, Notice) and e.kind == "late_success"}
    receipts = []
    for receipt in state.receipts:
        call = state.calls[receipt.call]
        sent = call.intent and call.intent.arguments
        arguments = sent or (call.approval or call.proposed).arguments
        receipts.append(receipt.changed(arguments=arguments, late_success=call.id in late))
    return receipts


def _displayed(vault: Vault, event: E) -> E:
    content = event.model_dump(
        exclude=event.fact_names() | _NOT_TEXT, exclude_defaults=True, mode="json"
    )
    shown = {name: vault.display(value) for name, value in content.items()}
    return event if shown == content else event.model_validate(vars(event) | shown)


def _displayed_copy(vault: Vault, value: Json) -> Json:
    """Always copy, since the run still uses the original and the reader might edit it."""
    shown = vault.display(value)
    return map_text(value, str) if shown is value else shown


def present_card(vault: Vault, card: Card, *, to_requester: bool) -> Card:
    """A requester learns only that another user's earlier change exists, not its values."""
    if to_requester:
        earlier = [
            e if e.user == card.requester else EarlierChange(status=e.status) for e in card.earlier
        ]
        card = card.model_copy(update={"earlier": earlier})
    fields = card.model_dump(mode="json", exclude={"image"})
    return Card(
        **{name: display_value(vault, value) for name, value in fields.items()}, image=card.image
    )


def display_value(vault: Vault, value: Json) -> Json:
    return map_text(vault.display(value), escape_invisible)
