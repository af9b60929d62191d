"""The values that a conversation has met, so that they are found again without any context."""

import re
from collections.abc import Iterator

from mapae.privacy.names import WORD_END
from mapae.privacy.spans import Span, digits_of

_NUMBER = re.compile(r"[0-9+(][0-9 ().-]*")
_HANGUL = re.compile("[가-힣]")
_ALPHANUMERIC = re.compile("[A-Za-z0-9_]")


class Known:
    def __init__(self) -> None:
        self.numbers: dict[str, str] = {}
        """Kinds by digits: a number is the same with and without hyphens."""
        self._texts: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}
        """Of the texts that begin with each two characters."""
        self._initials: set[str] = set()
        self._next_initial: re.Pattern[str] | None = None

    def add(self, value: str, kind: str) -> None:
        if _NUMBER.fullmatch(value) and len(digits := digits_of(value)) >= 9:
            self.numbers.setdefault(digits, kind)
        if value in ("true", "false"):
            return
        # A shorter value, such as a grade of "A", is masked only in its own field.
        if len(value) >= (6 if value.isdigit() else 4 if value.isascii() else 2):
            self._texts.setdefault(value, kind)
            self._lengths.setdefault(value[:2], set()).add(len(value))
            if value[0] not in self._initials:
                self._initials.add(value[0])
                self._next_initial = None

    def may_be_in(self, text: str) -> bool:
        return not self._initials.isdisjoint(text) if self._initials else False

    def find(self, text: str) -> Iterator[Span]:
        for start in self._starts(text):
            for length in self._lengths[text[start : start + 2]]:
                value = text[start : start + length]
                if value in self._texts and _stands_alone(text, start, start + len(value)):
                    yield Span(start, start + len(value), self._texts[value])

    def unfinished(self, text: str) -> int:
        """Where a known value may have begun that the text does not yet hold in full."""
        for start in self._starts(text):
            rest = text[start:]
            if max(self._lengths[rest[:2]]) > len(rest) and any(
                value.startswith(rest) for value in self._texts
            ):
                return start
        return len(text)

    def _starts(self, text: str) -> list[int]:
        if not self._initials:
            return []
        if self._next_initial is None:
            self._next_initial = re.compile(f"[{re.escape(''.join(sorted(self._initials)))}]")
        places = (match.start() for match in self._next_initial.finditer(text))
        return [at for at in places if text[at : at + 2] in self._lengths]


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Not 이수 in 이수하다, nor Jones in Jonestown."""
    if not _HANGUL.match(text, start):
        before = start > 0 and _ALPHANUMERIC.match(text, start - 1)
        return not (
            before or (_ALPHANUMERIC.match(text, end - 1) and _ALPHANUMERIC.match(text, end))
        )
    begins_word = not (start and _HANGUL.match(text, start - 1))
    ends_word = WORD_END.match(text, end) is not None
    return (begins_word and ends_word) if end - start == 2 else (begins_word or ends_word)
