"""JSON values and text, as every package handles them."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, tzinfo
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

Json = Any
JsonObject = dict[str, Any]


def to_text(value: Json) -> str:
    """A value as a model or a person reads it: text as it is, Hangul unescaped."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def literal(value: Json) -> str:
    """On one line and with its type showing: "100" is not 100."""
    return json.dumps(value, ensure_ascii=False)


def replace_surrogates(text: str) -> str:
    """A lone surrogate, which JSON and command lines let through, is not text."""
    return text.encode(errors="replace").decode()


def local_time(moment: datetime, zone: tzinfo | None = None) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def truncate(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def split_text(text: str, most: int, breaks: Sequence[str]) -> Iterator[str]:
    """Parts of up to `most` characters. Each ends at the best break in its second half, if any."""
    start = 0
    while len(text) - start > most:
        middle, limit = start + most // 2, start + most
        ends = (text.rfind(mark, middle, limit) + len(mark) for mark in breaks)
        end = next((end for end in ends if end > middle), limit)
        yield text[start:end]
        start = end
    yield text[start:]


def map_text(value: Json, change: Callable[[str], str]) -> Json:
    """The same JSON value with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change) for item in value]
    return value


def leaves(value: Json, field: str = "") -> Iterator[tuple[str, Json]]:
    """Each value that holds no other, with its dotted path."""
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{field}.{key}" if field else str(key))
    else:
        yield field, value


# Letters and marks that draw nothing: Hangul fillers, joiners, variation selectors, blank braille.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def escape_invisible(text: str) -> str:
    """Spell out each character that hides or reorders text, so that a reader sees all of it."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(
        f"<U+{ord(char):04X}>"
        if char not in " \n\t" and (unicodedata.category(char)[0] in "CZ" or _BLANK.match(char))
        else char
        for char in text
    )


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)

    def changed(self, **fields: Any) -> Self:
        """With these fields, which are not validated. It is itself if they are what it has."""
        return self if fields.items() <= vars(self).items() else self.model_copy(update=fields)

    def to_json(self) -> JsonObject:
        return self.model_dump(mode="json")
