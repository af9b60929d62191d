"""A card as lines of text: for the terminal and for chat."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import NamedTuple

from mapae.gate.inbox import Pending
from mapae.journal import events as ev
from mapae.journal.parts import Card, Earlier, Origin
from mapae.server.record import value_list
from mapae.server.words import ENGLISH, Words
from mapae.values import Json, literal, local_time, to_text


class Row(NamedTuple):
    label: str
    """Empty for each value after the first."""
    text: str
    note: str = ""
    """Where a value came from."""
    warning: bool = False


def card_rows(
    request: Pending | ev.ApprovalNeeded, words: Words = ENGLISH, zone: tzinfo | None = None
) -> tuple[str, list[Row]]:
    """Its title and its rows. Their text is others', and may hold line breaks."""
    card, say = request.card, words.say
    is_lost = isinstance(request, Pending) and request.reason == "unknown"
    signed = request.signed if isinstance(request, Pending) else []
    rows = [Row(say("row.change"), card.summary)]
    rows += [Row(say("row.asked"), card.requester + (card.request and f": “{card.request}”"))]
    rows += list(_value_rows(card, words)) or [Row(say("row.values"), _pairs(request.arguments))]
    rows += [Row(say("row.now"), "" if card.current is None else _pairs(card.current))]
    why = say("card.lost") if is_lost else _why(card, words)
    rows += [Row(say("row.why"), why, warning=card.why == "guess" and not is_lost)]
    rows += [Row(say("row.doubt"), say(f"doubt.{card.doubt}"), warning=True)] if card.doubt else []
    rows += [
        Row(say("row.earlier"), _earlier(one, words, zone), warning=True) for one in card.earlier
    ]
    rows += [Row(say("row.needs"), _needs(request, words))]
    rows += [Row(say("row.signed"), ", ".join(signed) or say("row.nobody"))]
    rows += [Row(say("card.expires"), local_time(request.expires, zone) if request.expires else "")]
    kind = "card.approval" if request.roles else "card.confirmation"
    title = f"{say('status.unknown' if is_lost else kind)}: {request.tool}"
    return title, [row for row in rows if row.text]


def origin_note(origin: Origin, words: Words) -> str:
    note = words.say(f"origin.{origin.source}", name=origin.name)
    if not origin.guess:
        return note
    return words.say("origin.guess" if origin.source == "model" else "origin.misused", origin=note)


def _value_rows(card: Card, words: Words) -> Iterator[Row]:
    for number, origin in enumerate(card.values):
        label = "" if number else words.say("row.values")
        text = f"{origin.field} = {literal(origin.value)}"
        yield Row(label, text, origin_note(origin, words), warning=origin.guess)
        if origin.record:
            yield Row("", f"↳ {words.say('origin.record')}: {value_list(origin.record)}")


def _why(card: Card, words: Words) -> str:
    risk = words.label("risk", card.risk).lower()
    return words.say(f"card.{card.why}", names=", ".join(card.untrusted), risk=risk)


def _earlier(earlier: Earlier, words: Words, zone: tzinfo | None) -> str:
    say = words.say
    who = say("row.by", user=earlier.user or say("card.another"))
    details = [
        earlier.call or say("row.same"),
        say("row.this_run") if earlier.same_run else who,
        say("row.with", arguments=_pairs(earlier.arguments)) if earlier.arguments else "",
        say("row.at", time=local_time(earlier.at, zone)) if earlier.at else "",
    ]
    return " ".join(filter(None, details)) + (earlier.status and f": {earlier.status}")


def _needs(request: Pending | ev.ApprovalNeeded, words: Words) -> str:
    if not request.roles:
        return words.say("row.own_word", user=request.card.requester)
    roles = words.say("row.or").join(words.label("role", role) for role in request.roles)
    people = "row.person" if request.needs == 1 else "row.people"
    return words.say(people, n=request.needs, roles=roles)


def _pairs(value: Json) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {literal(one)}" for name, one in value.items())
    return to_text(value)
