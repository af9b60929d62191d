"""Text spans, Unicode normalization and other helpers that the detectors share."""

import html
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple, cast
from urllib.parse import unquote


class _Lazy:
    def __init__(self, source: str, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, found)
        return found


def regex(source: str, flags: int = 0) -> re.Pattern[str]:
    return cast("re.Pattern[str]", _Lazy(source, flags))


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
"""`HIDDEN` is whatever else a contract's `fields` says to mask."""

_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\u3161"
_UNSEEN = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
_FORMS = f"{_DASHES}{_UNSEEN}\u00a0\u2009\u202f\u3000\uff01-\uff5e"
_ENCODED = "%[Ee](?i:[a-d](?:%[89ab][0-9a-f]){2})|%2[0Dd]|&#(?i:[45][0-9]{4}|x[a-d][0-9a-f]{3});"
"""Hangul as a URL in an error message has it, or as XML does."""
_ODD = regex(f"[{_FORMS}]|[\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?|{_ENCODED}")
_HAS_ODD = regex(f"[{_FORMS}\u1100-\u1112]")
_NO_DIGIT = re.compile("[^0-9]+")
HANGUL = regex("[가-힣]")


class Span(NamedTuple):
    start: int
    end: int
    kind: str


class NormalizedText:
    """A text without full-width forms, odd dashes, unseen characters, or Hangul in code."""

    def __init__(self, text: str) -> None:
        self._places, self._lost = [0], [0]
        self.text = text if is_plain(text) else _ODD.sub(self._plain, text)

    def _plain(self, match: re.Match[str]) -> str:
        odd = match[0]
        if odd[0] in "%&":
            new = html.unescape(unquote(odd))
        else:
            new = "-" if odd in _DASHES else unicodedata.normalize("NFKC", odd).strip(_UNSEEN)
        if len(new) < len(odd):
            self._lost.append(self._lost[-1] + len(odd) - len(new))
            self._places.append(match.end() - self._lost[-1])
        return new

    def original(self, span: Span) -> Span:
        """The same span in the text as it was given."""
        start, end = (at + self._lost[bisect_right(self._places, at) - 1] for at in span[:2])
        return Span(start, end, span.kind)


def is_plain(text: str) -> bool:
    return "%" not in text and "&#" not in text and (text.isascii() or not _HAS_ODD.search(text))


def apart(spans: Iterable[Span]) -> list[Span]:
    """In order. Spans that overlap become one, so that no part of either is left in the clear."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end)
    return merged


def replaced(text: str, changes: Iterable[tuple[Span, str]]) -> str:
    parts, at = [], 0
    for span, new in changes:
        parts += [text[at : span.start], new]
        at = span.end
    return "".join(parts) + text[at:]


def has_hangul(text: str) -> bool:
    return not text.isascii() and HANGUL.search(text) is not None


def digits_of(text: str) -> str:
    return _NO_DIGIT.sub("", text)


def text_before(text: str, at: int, most: int = 16) -> str:
    return text[max(0, at - most) : at]
