"""How people see a value: enough of it to recognise, too little to use."""

import re

from mapae.privacy.detectors.addresses import BEGINNING
from mapae.privacy.spans import digits_of

ALWAYS_TAGGED = ("ACCOUNT", "CARD")
"""Money goes to these, and an approver compares them across conversations too."""

_KEPT = {
    "RRN": (7, 0),
    "FRN": (7, 0),
    "CARD": (4, 4),
    "ACCOUNT": (3, 4),
    "PASSPORT": (3, 0),
    "LICENSE": (4, 0),
    "PLATE": (3, 0),
}
"""Characters left at the start and at the end."""


def partly_hidden(kind: str, value: str) -> str:
    if kind == "NAME":
        return re.sub(r"\S+", lambda word: _starred(word[0], 1, len(word[0]) > 2), value)
    if kind == "EMAIL" and "@" in value:
        local, _, domain = value.rpartition("@")
        return f"{local[: min(2, len(local) // 2)]}***@{domain}"
    if kind == "ADDRESS":
        at = 0
        while place := BEGINNING.match(value, at):
            at = place.end()
        return f"{value[:at]}***"
    if kind == "PHONE":
        return _starred(value, 2 if value.startswith("02") else 3, 4)
    if kind == "BIRTH":
        return re.sub("[0-9A-Za-z]", "*", value)
    if kind in ("HIDDEN", "SECRET"):
        return "****"
    return _starred(value, *_KEPT.get(kind, (0, min(4, len(value) // 4))))


def identity(value: str) -> str:
    """A number is the same one with and without hyphens."""
    return digits_of(value) if re.fullmatch(r"[\d ()+.-]+", value) else value


def _starred(value: str, head: int, tail: int) -> str:
    places = [at for at, char in enumerate(value) if char.isalnum()]
    if head + tail + (3 if head > 1 else 1) > len(places):
        head, tail = 0, len(places) // 4
    hidden = set(places[head : len(places) - tail])
    return "".join("*" if at in hidden else char for at, char in enumerate(value))
