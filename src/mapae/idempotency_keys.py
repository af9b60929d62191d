"""Writes an idempotency key in a form that the argument which carries it accepts."""

from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from mapae.schemas import validator
from mapae.values import Json, JsonObject

MIN_LENGTH = 20
"""A shorter key could be the same for two changes."""

_SAMPLE = UUID("0a1b2c3d-4e5f-4789-abcd-ef0123456789")


class KeyFormat(NamedTuple):
    length: int = 36
    """36 for a UUID with hyphens. A shorter key is its first hexadecimal digits."""
    is_upper: bool = False

    def write(self, key: UUID) -> str:
        text = str(key) if self.length == 36 else key.hex[: self.length]
        return text.upper() if self.is_upper else text


def accepted_format(schema: Json, root: JsonObject) -> KeyFormat | None:
    """Return the longest form that an argument's schema accepts, or None."""
    if not schema:
        return KeyFormat()
    with suppress(Exception):  # the gate reports a schema that cannot be checked
        checker = validator(root).evolve(schema=schema)
        lengths = (36, *range(32, MIN_LENGTH - 1, -1))
        forms = (KeyFormat(length, is_upper) for length in lengths for is_upper in (False, True))
        return next((form for form in forms if checker.is_valid(form.write(_SAMPLE))), None)
    return KeyFormat()
