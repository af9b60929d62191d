"""The values that a conversation has met, so that they are found again without any context."""

import re
from collections.abc import Iterator

from mapae.privacy.names import WORD_END
from mapae.privacy.spans import HANGUL, Span, digits_of

FEW = 48
"""Up to so many beginnings are each searched for. With more, the text is read once."""

_NUMBER = re.compile(r"[0-9+(][0-9 ().-]*")
_ALPHANUMERIC = re.compile("[A-Za-z0-9_]")


class Known:
    def __init__(self) -> None:
        self.numbers: dict[str, str] = {}
        """Kinds by digits: a number is the same with and without hyphens."""
        self._texts: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}
        """Of the texts that begin with each two characters."""

    def add(self, value: str, kind: str) -> None:
        if _NUMBER.fullmatch(value) and len(digits := digits_of(value)) >= 9:
            self.numbers.setdefault(digits, kind)
        if value in ("true", "false"):
            return
        # A shorter value, such as a grade of "A", is masked only in its own field.
        if len(value) >= (6 if value.isdigit() else 4 if value.isascii() else 2):
            self._texts.setdefault(value, kind)
            self._lengths.setdefault(value[:2], set()).add(len(value))

    def may_be_in(self, text: str) -> bool:
        return bool(self._starts(text))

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
        before = start > 0 and _ALPHANUMERIC.match(text, start - 1)
        return not (
            before or (_ALPHANUMERIC.match(text, end - 1) and _ALPHANUMERIC.match(text, end))
        )
    begins_word = not (start and HANGUL.match(text, start - 1))
    ends_word = WORD_END.match(text, end) is not None
    return (begins_word and ends_word) if end - start == 2 else (begins_word or ends_word)
