"""Indexes the values already found in a conversation, to find them again without context."""

import re
import threading
from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import compress, count
from operator import add

from mapae.privacy.detectors.names import WORD_END
from mapae.privacy.detectors.numeric_ids import CURRENCY_UNIT
from mapae.privacy.spans import HANGUL, Span, lazy_regex
from mapae.threads import batches

MAX_SEPARATE_SEARCHES = 48
"""Up to this many prefixes are searched for one by one. With more, the text is scanned once."""

MAX_EXAMPLES = 100

_NUMBER = lazy_regex(r"^(?=(?:[^0-9\n]*+[0-9]){9})[0-9+(][0-9 ().-]*+$", re.MULTILINE)
_SEPARATORS = str.maketrans("", "", "+() .-")
_SEARCHABLE = lazy_regex(
    r"[0-9]{6,}|(?![0-9]+\Z|true\Z|false\Z)(?:.{4,}|(?=.*[^\0-\x7f]).{2,})", re.DOTALL
)
"""Values long enough to search for. A shorter one, such as a grade, is masked only in its field."""
_SEARCHABLE_SECRET = lazy_regex(r"(?s)(?!(?:19|20)\d\d\Z|\d{2,3}00\Z|[^\W\d]{,12}\Z).{4,}")
"""Secrets to search for. This includes PINs, but not words, years or round numbers."""
_NUMERIC_KINDS = ("RRN", "FRN", "PHONE", "CARD", "ACCOUNT", "PASSPORT", "LICENSE", "BIRTH", "PLATE")
_DIGIT = re.compile("[0-9]")
_ALPHANUMERIC = re.compile("[A-Za-z0-9_]")


class KnownValueIndex:
    """One thread may add values while another searches."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: list[tuple[list[str], str]] = []
        """Values that are not indexed yet. The numbers of a large table may never need indexing."""
        self._numbers: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._lengths: dict[str, tuple[int, ...]] = {}
        """The lengths of the known values, by their first two characters."""
        self._examples: dict[str, list[str]] = {}
        """Up to `MAX_EXAMPLES` of the known values, by their first two characters."""

    def __bool__(self) -> bool:
        return bool(self._pending or self._texts or self._numbers)

    def add(self, values: list[str], kind: str) -> None:
        with self._lock:
            if kind in _NUMERIC_KINDS:
                self._pending.append((values, kind))
            else:
                self._index(values, kind)

    @property
    def numbers(self) -> Mapping[str, str]:
        """The kind of each known number, keyed by its digits so that hyphens make no difference."""
        self.index_pending()
        return self._numbers

    def index_pending(self) -> None:
        if self._pending:
            with self._lock:
                for values, kind in self._pending:
                    self._index(values, kind)
                self._pending = []  # only now, so that another thread waits and misses nothing

    def _index(self, values: list[str], kind: str) -> None:
        searchable = _SEARCHABLE_SECRET if kind == "SECRET" else _SEARCHABLE
        for batch in batches(values):
            if numbers := _NUMBER.findall("\n".join(batch)):
                digits = "\n".join(numbers).translate(_SEPARATORS).split()
                self._numbers.update(dict.fromkeys(digits, kind))
            for text in filter(searchable.fullmatch, batch):
                self._texts[text], prefix = kind, text[:2]
                if len(examples := self._examples.setdefault(prefix, [])) < MAX_EXAMPLES:
                    examples.append(text)
                if len(text) not in (lengths := self._lengths.get(prefix, ())):
                    self._lengths[prefix] = (*lengths, len(text))

    def may_occur_in(self, text: str) -> bool:
        return bool(self._prefix_positions(text)) or text in self._numbers

    def find(self, text: str) -> Iterator[Span]:
        for start in self._prefix_positions(text):
            for length in self._lengths[text[start : start + 2]]:
                value = text[start : start + length]
                if value in self._texts and _is_whole_word(text, start, start + len(value)):
                    yield Span(start, start + len(value), self._texts[value])

    def partial_match_start(self, text: str) -> int:
        """Return where the text may end in an incomplete known value, or else its length."""
        for start in sorted(self._prefix_positions(text)):
            rest = text[start:]
            examples = self._examples[rest[:2]]
            if max(self._lengths[rest[:2]]) > len(rest) and (
                len(examples) == MAX_EXAMPLES or any(value.startswith(rest) for value in examples)
            ):
                return start
        return len(text)

    def _prefix_positions(self, text: str) -> list[int]:
        """Return the positions at which the prefix of a known value occurs."""
        if self._pending and _DIGIT.search(text):
            self.index_pending()
        if len(self._lengths) > min(MAX_SEPARATE_SEARCHES, len(text)):
            return list(
                compress(count(), map(self._lengths.__contains__, map(add, text, text[1:])))
            )
        starts = []
        for prefix in list(self._lengths):
            at = -1
            while (at := text.find(prefix, at + 1)) >= 0:
                starts.append(at)
        return starts


class ExtendedIndex(KnownValueIndex):
    """Finds the values of another index too, and adds none to it."""

    def __init__(self, base: KnownValueIndex) -> None:
        super().__init__()
        self._base = base

    def __bool__(self) -> bool:
        return bool(self._base) or super().__bool__()

    @property
    def numbers(self) -> Mapping[str, str]:
        self.index_pending()
        self._base.index_pending()
        return ChainMap(self._numbers, self._base._numbers)

    def may_occur_in(self, text: str) -> bool:
        return self._base.may_occur_in(text) or super().may_occur_in(text)

    def find(self, text: str) -> Iterator[Span]:
        yield from self._base.find(text)
        yield from super().find(text)

    def partial_match_start(self, text: str) -> int:
        return min(self._base.partial_match_start(text), super().partial_match_start(text))


def _is_whole_word(text: str, start: int, end: int) -> bool:
    """Return whether a match is a whole word, unlike 이수 in 이수하다 or Jones in Jonestown."""
    if not "가" <= text[start] <= "힣":
        if text[start:end].isdigit() and text[start] != "0" and CURRENCY_UNIT.match(text, end):
            return False
        before = start > 0 and _ALPHANUMERIC.match(text, start - 1)
        return not (
            before or (_ALPHANUMERIC.match(text, end - 1) and _ALPHANUMERIC.match(text, end))
        )
    begins_word = not (start and HANGUL.match(text, start - 1))
    ends_word = WORD_END.match(text, end) is not None
    return (begins_word and ends_word) if end - start == 2 else (begins_word or ends_word)
