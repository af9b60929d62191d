"""Reads which party a request names as the sender, and which as the recipient."""

import re
from collections.abc import Iterable

from mapae.grounding import kinds

_FIELD_WORDS = {
    "from": {"from", "source", "src", "payer", "sender", "withdrawal", "wd"},
    "to": {"to", "dest", "destination", "target", "payee", "recipient", "receiver", "beneficiary"},
}
_BEFORE = re.compile(
    r"\b(from|(?:in)?to) (?:(?:my|his|her|their|the|our|account|no\.?) )*#?$", re.I
)
_AFTER = re.compile(r"(?: ?(?:고객님|님|씨|의|계좌|통장|번))*(?:(에서|로부터)|으?로|에게|한테|께)")


def is_contradicted(field: str, words: Iterable[str], request: str) -> bool:
    """Return whether the request puts these words only on the other side from the field's."""
    side = next((s for s, names in _FIELD_WORDS.items() if names & set(kinds.words(field))), "")
    said = said_of(words, request)
    return bool(side and said) and side not in said


def said_of(words: Iterable[str], request: str) -> set[str]:
    """Return the sides, `from` and `to`, on which the request puts these words."""
    places = (at for word in words for at in re.finditer(re.escape(word), request, re.IGNORECASE))
    return {_side(request, at) for at in places} - {""}


def _side(request: str, word: re.Match[str]) -> str:
    if before := _BEFORE.search(request, max(0, word.start() - 40), word.start()):
        return "from" if before[1].lower() == "from" else "to"
    if after := _AFTER.match(request, word.end()):
        return "from" if after[1] else "to"
    return ""
