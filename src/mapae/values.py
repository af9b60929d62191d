"""Helpers for JSON values and text, shared by all packages."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from decimal import Decimal
from itertools import islice
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from mapae.threads import batches, is_large

Json = Any
JsonObject = dict[str, Any]

PART_CHARACTERS = 200_000
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def to_text(value: Json) -> str:
    """Return a string unchanged, and any other value as JSON with Hangul unescaped."""
    return value if isinstance(value, str) else _ENCODER.encode(value)


def large_to_text(value: Json) -> str:
    """Like `to_text`, but other threads can run meanwhile."""
    return value if isinstance(value, str) else "".join(json_parts(value))


def literal(value: Json) -> str:
    """Return one line of JSON, so that the string "100" differs from the number 100."""
    return _ENCODER.encode(value)


def json_parts(value: Json, encoder: json.JSONEncoder = _ENCODER) -> Iterator[str]:
    """Yield a value's JSON in parts, between which other threads can run."""
    if not is_large(value, PART_CHARACTERS) or not isinstance(value, str | dict | list):
        yield encoder.encode(value)
    elif isinstance(value, str):
        starts = range(0, len(value), PART_CHARACTERS)
        yield '"'
        yield from (encoder.encode(value[at : at + PART_CHARACTERS])[1:-1] for at in starts)
        yield '"'
    else:
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        for batch in batches(value.items() if isinstance(value, dict) else value, 100):
            for group in (
                [[item] for item in batch] if is_large(batch, PART_CHARACTERS) else [batch]
            ):
                yield opening
                yield from _member_parts(group, isinstance(value, dict), encoder)
                opening = encoder.item_separator
        yield closing


def _member_parts(members: list[Json], have_keys: bool, encoder: json.JSONEncoder) -> Iterator[str]:
    if len(members) > 1:
        yield encoder.encode(dict(members) if have_keys else members)[1:-1]
    elif have_keys:
        [(key, item)] = members
        yield encoder.encode({key: 0})[1:-2]
        yield from json_parts(item, encoder)
    else:
        yield from json_parts(members[0], encoder)


def load_json(text: str | bytes, **options: Any) -> Json:
    """Like `json.loads`. Other threads can run whenever it calls the hook."""
    return json.loads(text, object_hook=lambda found: found, **options)


def from_decimal(value: Decimal) -> Json:
    """Return a number if that is exact, so that rules can compare it, and otherwise text."""
    if value.is_finite():
        if value == value.to_integral_value() and value.adjusted() < 100:
            return int(value)
        if Decimal(repr(float(value))) == value:
            return float(value)
    return str(value)


def parse_json(text: str) -> Json:
    """Parse JSON without rounding: a decimal that a float cannot hold becomes text."""
    return load_json(text, parse_float=_parse_decimal, parse_constant=str)


def _parse_decimal(text: str) -> Json:
    if len(text) <= 16 and "e" not in text.lower():  # a float holds any 15 digits
        return float(text)
    with suppress(ArithmeticError):
        return from_decimal(Decimal(text))
    return text


_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def unescape_json(text: str) -> str:
    """If a string holds JSON, write its `\\u` escapes as letters, for the model and for masking."""
    if "\\u" in text and text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            load_json(text)
            return _JSON_STRING.sub(lambda m: literal(unescape_json(json.loads(m[0]))), text)
    return text


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON and command lines allow but UTF-8 cannot encode."""
    if text.isascii():
        return text
    if len(text) <= PART_CHARACTERS:
        return text.encode(errors="replace").decode()
    return "".join(replace_surrogates(part) for part in split_text(text, PART_CHARACTERS, ()))


def local_time(moment: datetime, zone: tzinfo | None = None) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def truncate(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def split_text(text: str, limit: int, breaks: Sequence[str]) -> Iterator[str]:
    """Yield chunks of up to `limit` characters.

    Each ends at the first kind of `breaks` that occurs in its second half, if any does.
    """
    start = 0
    while len(text) - start > limit:
        middle, stop = start + limit // 2, start + limit
        ends = (text.rfind(mark, middle, stop) + len(mark) for mark in breaks)
        end = next((end for end in ends if end > middle), stop)
        yield text[start:end]
        start = end
    yield text[start:]


def map_text(value: Json, change: Callable[[str], str]) -> Json:
    """Apply `change` to every string in a JSON value, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change) for item in value]
    return value


def leaves(value: Json, field: str = "") -> Iterator[tuple[str, Json]]:
    """Yield each scalar or empty container in a JSON value, with its dotted path."""
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{field}.{key}" if field else str(key))
    else:
        yield field, value


# Letters and marks with no glyph: Hangul fillers, joiners, variation selectors, blank braille.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def escape_invisible(text: str) -> str:
    """Write each character that could hide or reorder text as <U+XXXX>."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(
        f"<U+{ord(char):04X}>"
        if char not in " \n\t" and (unicodedata.category(char)[0] in "CZ" or _BLANK.match(char))
        else char
        for char in text
    )


class Placeholders(dict[str, str]):
    """A conversation's real values by placeholder. It only grows, and any thread may add to it."""

    indexes: Any = None
    """The lookups that a `Vault` has built over it, which later vaults reuse."""

    def after(self, count: int) -> list[str]:
        """Return the placeholders after the first `count`, in the order they were added."""
        while True:
            size = len(self)
            with suppress(RuntimeError):  # another thread added one
                latest = list(islice(reversed(self), size - count))
                if len(self) == size:
                    return latest[::-1]


class Frozen(BaseModel):
    """An immutable Pydantic model."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def changed(self, **fields: Any) -> Self:
        """Return a copy with these fields, unvalidated, or `self` if nothing would change."""
        return self if fields.items() <= vars(self).items() else self.model_copy(update=fields)

    def to_json(self) -> JsonObject:
        return self.model_dump(mode="json")


def row_numbers(given: Json) -> Json:
    """Read text such as `2, 5-7` as a list of numbers. Other values are returned as they are."""
    if not isinstance(given, str):
        return given
    numbers: set[int] = set()
    for part in re.findall(r"[^,\s]+", re.sub(r"\s*[-~]\s*", "-", given[:100_001])):
        match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(numbers) + len(span) > 10_000 or len(given) > 100_000:
            raise ValueError("write up to 10,000 row numbers, such as 2,5-7")
        numbers.update(span)
    return sorted(numbers)
