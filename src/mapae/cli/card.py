"""The card that a person decides on."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from mapae.cli.output import Output, Part, local_time
from mapae.journal.events import Card, Earlier, Origin
from mapae.messages import Json, literal, to_text

_ORIGINS = {
    "user": "from the requester's words",
    "tool": "from the result of {name}",
    "note": "from {name}",
    "bound": "filled in for the requester",
    "default": "the tool's default",
    "model": "from nowhere: the model wrote it",
}


class Request(Protocol):
    @property
    def call(self) -> str: ...
    @property
    def tool(self) -> str: ...
    @property
    def needs(self) -> int: ...
    @property
    def roles(self) -> Sequence[str]: ...
    @property
    def expires(self) -> datetime | None: ...
    @property
    def card(self) -> Card: ...


def print_card(
    out: Output, request: Request, signed: Sequence[str] = (), unknown: bool = False
) -> None:
    card = request.card

    def row(label: str, *parts: Part) -> None:
        out.line(*parts, margin=(f"  ┃ {label:<10}", "yellow"), hang=(f"  ┃ {'':<10}", "yellow"))

    asked = "Approval needed" if request.roles else "Confirmation needed"
    title = f"{'Outcome unknown' if unknown else asked}: {request.tool}"
    out.line((f"  ┏ {title}", "bold yellow"), (f"  {request.call}", "dim"))
    if card.summary:
        row("Change", (card.summary, "bold"))
    row("Asked by", card.requester, f": “{card.request}”" if card.request else "")
    for number, origin in enumerate(card.values):
        row("" if number else "Values", *_value(origin))
    if card.current is not None:
        row("Now", _state(card.current))
    row("Why", "It was sent, and its result was lost." if unknown else _why(card))
    for earlier in card.earlier:
        row("Earlier", (_earlier(earlier), "bold red"))
    row("Needs", _needs(request))
    row("Signed", ", ".join(signed) or "nobody yet")
    if request.expires and not unknown:
        row("Expires", local_time(request.expires))
    out.line(("  ┗", "yellow"))


def _value(origin: Origin) -> list[Part]:
    source = _ORIGINS[origin.source].format(name=origin.name)
    style = "bold red" if origin.source == "model" else "dim"
    return [f"{origin.field} = ", (literal(origin.value), "bold"), (f"  ({source})", style)]


def _state(current: Json) -> str:
    if isinstance(current, dict):
        return ", ".join(f"{name}: {literal(value)}" for name, value in current.items())
    return to_text(current)


def _why(card: Card) -> str:
    if card.why == "repeat":
        return "It repeats an earlier change."
    if card.why == "untrusted":
        return f"The model has read text that an outsider may write: {', '.join(card.untrusted)}."
    return f"The tool's risk is {card.risk}."


def _earlier(earlier: Earlier) -> str:
    who = f"by {earlier.user}" if earlier.user else "by another user"
    details = [
        earlier.call or "The same change",
        "in this run" if earlier.same_run else who,
        f"with {_state(earlier.arguments)}" if earlier.arguments else "",
        f"at {local_time(earlier.at)}" if earlier.at else "",
    ]
    return " ".join(filter(None, details)) + (f": {earlier.status}" if earlier.status else "")


def _needs(request: Request) -> str:
    if not request.roles:
        return f"the word of {request.card.requester or 'the requester'}"
    people = "1 person" if request.needs == 1 else f"{request.needs} people"
    return f"{people} with the role {' or '.join(request.roles)}, never the requester"
