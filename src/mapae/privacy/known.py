"""The values that a conversation has met, so that they are found again without any context."""

import re
from collections.abc import Iterator

from mapae.privacy.lazy import regex
from mapae.privacy.names import WORD_END
from mapae.privacy.numbers import UNIT
from mapae.privacy.spans import HANGUL, Span

FEW = 48
"""Up to so many beginnings are each searched for. With more, the text is read once."""

_NUMBER = re.compile(r"^(?=(?:[^0-9\n]*+[0-9]){9})[0-9+(][0-9 ().-]*+$", re.MULTILINE)
_SEPARATORS = str.maketrans("", "", "+() .-")
_DISTINCT = regex(
    r"[0-9]{6,}|(?![0-9]+\Z|true\Z|false\Z)(?:.{4,}|(?=.*[^\0-\x7f]).{2,})", re.DOTALL
)
"""A shorter value, such as a grade of "A", is masked only in its own field."""
_ALPHANUMERIC = re.compile("[A-Za-z0-9_]")


class Known:
    def __init__(self) -> None:
        self._added: list[tuple[list[str], str]] = []
        """Not yet in the indexes, which a large table may never need."""
        self._numbers: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}
        """Of the texts that begin with each two characters."""

    def add(self, values: list[str], kind: str) -> None:
        self._added.append((values, kind))

    @property
    def numbers(self) -> dict[str, str]:
        """Kinds by digits: a number is the same with and without hyphens."""
        self._index()
        return self._numbers

    def _index(self) -> None:
        added, self._added = self._added, []
        for values, kind in added:
            numbers = "\n".join(_NUMBER.findall("\n".join(values))).translate(_SEPARATORS)
            self._numbers.update(dict.fromkeys(numbers.split(), kind))
            texts = list(filter(_DISTINCT.fullmatch, values))
            if kind == "SECRET":  # a password may be an ordinary word
                texts = [text for text in texts if len(text) > 12 or not text.isalpha()]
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
        if self._added:
            self._index()
        if len(self._lengths) > FEW:
            return [at for at in range(len(text)) if text[at : at + 2] in self._lengths]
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
