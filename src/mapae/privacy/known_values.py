"""The values that a conversation has met, so that they are found again without any context."""

import re
from collections.abc import Iterator
from itertools import compress, count
from operator import add

from mapae.privacy.detectors.names import WORD_END
from mapae.privacy.detectors.numeric_ids import UNIT
from mapae.privacy.spans import HANGUL, Span, regex

FEW = 48
"""Up to so many beginnings are each searched for. With more, the text is read once."""

_NUMBER = regex(r"^(?=(?:[^0-9\n]*+[0-9]){9})[0-9+(][0-9 ().-]*+$", re.MULTILINE)
_SEPARATORS = str.maketrans("", "", "+() .-")
_DISTINCT = regex(
    r"[0-9]{6,}|(?![0-9]+\Z|true\Z|false\Z)(?:.{4,}|(?=.*[^\0-\x7f]).{2,})", re.DOTALL
)
"""A shorter value, such as a grade of "A", is masked only in its own field."""
_DISTINCT_SECRET = regex(r"(?s)(?!(?:19|20)\d\d\Z|\d{2,3}00\Z|[^\W\d]{,12}\Z).{4,}")
"""A PIN too, but no password that is also a word, a year or a round number."""
_WITH_DIGITS = ("RRN", "FRN", "PHONE", "CARD", "ACCOUNT", "PASSPORT", "LICENSE", "BIRTH", "PLATE")
_DIGIT = re.compile("[0-9]")
_ALPHANUMERIC = re.compile("[A-Za-z0-9_]")


class KnownValues:
    def __init__(self) -> None:
        self._added: list[tuple[list[str], str]] = []
        """Not yet in the indexes, which the numbers of a large table may never need."""
        self._numbers: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}
        """Of the texts that begin with each two characters."""

    def __bool__(self) -> bool:
        return bool(self._added or self._texts or self._numbers)

    def add(self, values: list[str], kind: str) -> None:
        if kind in _WITH_DIGITS:
            self._added.append((values, kind))
        else:
            self._index(values, kind)

    @property
    def numbers(self) -> dict[str, str]:
        """Kinds by digits: a number is the same with and without hyphens."""
        self._catch_up()
        return self._numbers

    def _catch_up(self) -> None:
        added, self._added = self._added, []
        for values, kind in added:
            self._index(values, kind)

    def _index(self, values: list[str], kind: str) -> None:
        if numbers := _NUMBER.findall("\n".join(values)):
            digits = "\n".join(numbers).translate(_SEPARATORS).split()
            self._numbers.update(dict.fromkeys(digits, kind))
        texts = list(
            filter((_DISTINCT_SECRET if kind == "SECRET" else _DISTINCT).fullmatch, values)
        )
        self._texts.update(dict.fromkeys(texts, kind))
        for beginning, length in {(text[:2], len(text)) for text in texts}:
            self._lengths.setdefault(beginning, set()).add(length)

    def may_be_in(self, text: str) -> bool:
        return bool(self._starts(text)) or text in self._numbers

    def find(self, text: str) -> Iterator[Span]:
        for start in self._starts(text):
            for length in self._lengths[text[start : start + 2]]:
                value = text[start : start + length]
                if value in self._texts and _stands_alone(text, start, start + len(value)):
                    yield Span(start, start + len(value), self._texts[value])

    def unfinished(self, text: str) -> int:
        """Where a known value may have begun that the text does not yet hold in full."""
        for start in sorted(self._starts(text)):
            rest = text[start:]
            if max(self._lengths[rest[:2]]) > len(rest) and any(
                value.startswith(rest) for value in self._texts
            ):
                return start
        return len(text)

    def _starts(self, text: str) -> list[int]:
        if self._added and _DIGIT.search(text):
            self._catch_up()
        if len(self._lengths) > min(FEW, len(text)):
            return list(
                compress(count(), map(self._lengths.__contains__, map(add, text, text[1:])))
            )
        starts = []
        for beginning in self._lengths:
            at = -1
            while (at := text.find(beginning, at + 1)) >= 0:
                starts.append(at)
        return starts


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Not 이수 in 이수하다, nor Jones in Jonestown."""
    if not "가" <= text[start] <= "힣":
        if text[start:end].isdigit() and text[start] != "0" and UNIT.match(text, end):
            return False
        before = start > 0 and _ALPHANUMERIC.match(text, start - 1)
        return not (
            before or (_ALPHANUMERIC.match(text, end - 1) and _ALPHANUMERIC.match(text, end))
        )
    begins_word = not (start and HANGUL.match(text, start - 1))
    ends_word = WORD_END.match(text, end) is not None
    return (begins_word and ends_word) if end - start == 2 else (begins_word or ends_word)
