"""Events as people see them: personal data part hidden, and nothing invisible on a card."""

from typing import TypeVar

from mapae.journal.events import ApprovalNeeded, Event
from mapae.journal.parts import Card, Earlier
from mapae.privacy.vault import Vault
from mapae.values import Json, map_text, visible

E = TypeVar("E", bound=Event)

_NOT_TEXT = {"images", "prompt", "card", "forgotten", "state"}


def present(vault: Vault, event: E) -> E:
    if isinstance(event, ApprovalNeeded):
        card = present_card(vault, event.card, to_requester=True)
        return event.model_copy(
            update={"arguments": readable(vault, event.arguments), "card": card}
        )
    content = event.model_dump(
        exclude=event.fact_names() | _NOT_TEXT, exclude_defaults=True, mode="json"
    )
    shown = {name: vault.display(value) for name, value in content.items()}
    return event if shown == content else event.model_validate(vars(event) | shown)


def present_card(vault: Vault, card: Card, *, to_requester: bool) -> Card:
    """Of another user's earlier change, a requester learns only that it exists."""
    if to_requester:
        earlier = [
            e if e.user == card.requester else Earlier(status=e.status) for e in card.earlier
        ]
        card = card.model_copy(update={"earlier": earlier})
    fields = card.model_dump(mode="json", exclude={"image"})
    return Card(
        **{name: readable(vault, value) for name, value in fields.items()}, image=card.image
    )


def readable(vault: Vault, value: Json) -> Json:
    return map_text(vault.display(value), visible)
