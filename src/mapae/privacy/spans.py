"""Text spans, Unicode normalization and other helpers that the detectors share."""

import html
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple, cast
from urllib.parse import unquote


class _LazyPattern:
    """Compiles a pattern on first use.

    Hangul patterns take milliseconds each, and may never be used.
    """

    def __init__(self, source: str, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, found)
        return found


def lazy_regex(source: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`, but compile the pattern when it is first used."""
    return cast("re.Pattern[str]", _LazyPattern(source, flags))


KINDS = (
    "NAME",
    "RRN",
    "FRN",
    "PHONE",
    "EMAIL",
    "CARD",
    "ACCOUNT",
    "PASSPORT",
    "LICENSE",
    "ADDRESS",
    "BIRTH",
    "PLATE",
    "SECRET",
    "HIDDEN",
)
"""The built-in kinds of personal data.

`HIDDEN` covers other identifiers and contract field rules.
"""

_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\u3161"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
_VARIANT_CHARACTERS = f"{_DASHES}{_INVISIBLE}\u00a0\u2009\u202f\u3000\uff01-\uff5e"
_ENCODED = "%[Ee](?i:[a-d](?:%[89ab][0-9a-f]){2})|%2[0Dd]|&#(?i:[45][0-9]{4}|x[a-d][0-9a-f]{3});"
"""Hangul that is percent-encoded, as in a URL, or written as an XML character reference."""
_TO_NORMALIZE = lazy_regex(
    f"[{_VARIANT_CHARACTERS}]|[\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?|{_ENCODED}"
)
_NEEDS_NORMALIZING = lazy_regex(f"[{_VARIANT_CHARACTERS}\u1100-\u1112]")
_NON_DIGITS = re.compile("[^0-9]+")
HANGUL = lazy_regex("[가-힣]")


class Span(NamedTuple):
    """The position and kind of one value in a text."""

    start: int
    end: int
    kind: str


class NormalizedText:
    """A text in which unusual characters are replaced, with a mapping back to the original.

    Full-width forms and dashes become ASCII, invisible characters are removed, and decomposed or
    encoded Hangul is restored.
    """

    def __init__(self, text: str) -> None:
        self._positions, self._offsets = [0], [0]
        self.text = text if is_normalized(text) else _TO_NORMALIZE.sub(self._normalize, text)

    def _normalize(self, match: re.Match[str]) -> str:
        old = match[0]
        if old[0] in "%&":
            new = html.unescape(unquote(old))
        else:
            new = "-" if old in _DASHES else unicodedata.normalize("NFKC", old).strip(_INVISIBLE)
        if len(new) < len(old):
            self._offsets.append(self._offsets[-1] + len(old) - len(new))
            self._positions.append(match.end() - self._offsets[-1])
        return new

    def original(self, span: Span) -> Span:
        """Convert a span in the normalized text to the same span in the original text."""
        start, end = (at + self._offsets[bisect_right(self._positions, at) - 1] for at in span[:2])
        return Span(start, end, span.kind)


def is_normalized(text: str) -> bool:
    """Return True if the text certainly needs no normalization."""
    return (
        "%" not in text
        and "&#" not in text
        and (text.isascii() or not _NEEDS_NORMALIZING.search(text))
    )


def merge_overlapping(spans: Iterable[Span]) -> list[Span]:
    """Sort spans and merge those that overlap, so that no part of either stays unmasked."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end)
    return merged


def replace_spans(text: str, changes: Iterable[tuple[Span, str]]) -> str:
    """Replace each span with its new text. The spans must be sorted and must not overlap."""
    parts, at = [], 0
    for span, new in changes:
        parts += [text[at : span.start], new]
        at = span.end
    return "".join(parts) + text[at:]


def has_hangul(text: str) -> bool:
    return not text.isascii() and HANGUL.search(text) is not None


def digits_of(text: str) -> str:
    return _NON_DIGITS.sub("", text)


def text_before(text: str, at: int, length: int = 16) -> str:
    return text[max(0, at - length) : at]
