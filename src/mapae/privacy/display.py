"""Partly hides values for display, so that a person can recognize a value but not use it."""

import re

from mapae.privacy.detectors.addresses import ADDRESS_START
from mapae.privacy.spans import digits_of

ALWAYS_TAGGED = ("ACCOUNT", "CARD")
"""These always get a tag, because approvers compare payees across conversations."""

_NUMBER = re.compile(r"[\d ()+.-]+")
_VISIBLE_CHARACTERS = {
    "RRN": (7, 0),
    "FRN": (7, 0),
    "CARD": (4, 4),
    "ACCOUNT": (3, 4),
    "PASSPORT": (3, 0),
    "LICENSE": (4, 0),
    "PLATE": (3, 0),
}
"""For each kind, how many characters stay visible at the start and at the end."""


def hide_partly(kind: str, value: str) -> str:
    """Return the value with most of its characters replaced by asterisks."""
    if kind == "NAME":
        return re.sub(r"\S+", lambda word: _hide_middle(word[0], 1, len(word[0]) > 2), value)
    if kind == "EMAIL" and "@" in value:
        local, _, domain = value.rpartition("@")
        return f"{local[: min(2, len(local) // 2)]}***@{domain}"
    if kind == "ADDRESS":
        at = 0
        while place := ADDRESS_START.match(value, at):
            at = place.end()
        return f"{value[:at]}***"
    if kind == "PHONE":
        return _hide_middle(value, 2 if value.startswith("02") else 3, 4)
    if kind == "BIRTH":
        return re.sub("[0-9A-Za-z]", "*", value)
    if kind in ("HIDDEN", "SECRET"):
        return "****"
    return _hide_middle(value, *_VISIBLE_CHARACTERS.get(kind, (0, min(4, len(value) // 4))))


def canonical_value(value: str) -> str:
    """Return a form for comparing values, in which a number has no hyphens or spaces."""
    return digits_of(value) if _NUMBER.fullmatch(value) else value


def _hide_middle(value: str, head: int, tail: int) -> str:
    """Hide all but `head` leading and `tail` trailing characters, or more if the value is short."""
    positions = [at for at, char in enumerate(value) if char.isalnum()]
    if head + tail + (3 if head > 1 else 1) > len(positions):
        head, tail = 0, len(positions) // 4
    characters = list(value)
    for at in positions[head : len(positions) - tail]:
        characters[at] = "*"
    return "".join(characters)
