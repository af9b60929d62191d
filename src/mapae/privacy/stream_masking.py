"""A model's text, piece by piece, as a person may see it."""

import re
from collections.abc import Callable
from functools import cached_property

from mapae.privacy.detectors.addresses import BEGINNING
from mapae.privacy.known_values import KnownValues
from mapae.privacy.policy import Policy
from mapae.privacy.spans import replaced
from mapae.values import replace_surrogates

CONTEXT = 200
"""Characters already shown that detection still reads."""
MOST_HELD = 600

_WORD = re.compile(r"\S+")
_MAY_BEGIN = re.compile(r"[^a-z.,;:!?'\"-]")
_DIGIT = re.compile(r"\d")


class StreamMasker:
    """Holds back the last few words while they may yet turn out to be personal data."""

    def __init__(
        self,
        policy: Policy,
        known: Callable[[], KnownValues],
        show_value: Callable[[str, str], str],
        show_placeholders: Callable[[str], str],
    ) -> None:
        self._policy, self._read_known = policy, known
        self._show_value, self._show_placeholders = show_value, show_placeholders
        self._shown = self._held = ""

    @cached_property
    def _known(self) -> KnownValues:
        return self._read_known()

    def feed(self, text: str) -> str:
        self._held += replace_surrogates(text)
        cut = self._settled()
        return self._release(cut) if cut > 0 else ""

    def flush(self) -> str:
        return self._release(len(self._held), is_last=True) if self._held else ""

    def _settled(self) -> int:
        """How much of the held text no later piece can change. It ends where a word begins."""
        held = self._held
        words = list(_WORD.finditer(held, max(0, len(held) - MOST_HELD)))
        if not words:
            return 0 if self._policy.patterns else len(held)
        limit = len(held) if held[-1].isspace() else words[-1].start()
        for back, word in enumerate(reversed(words[-10:]), 1):
            if (
                (back <= 4 and _MAY_BEGIN.search(word[0]))
                or (back <= 8 and (self._policy.patterns or _DIGIT.search(word[0])))
                or BEGINNING.match(held, word.start())
            ):
                limit = word.start()
        limit = min(limit, self._known.unfinished(held))
        if limit == len(held):
            return limit
        return max((word.start() for word in words if word.start() <= limit), default=0)

    def _release(self, cut: int, is_last: bool = False) -> str:
        text, begin = self._shown + self._held, len(self._shown)
        end, changes = begin + cut, []
        # An unfinished value may look like another; its last words are still held, so it waits.
        for span, value in self._policy.values(text, "", self._known):
            if span.end <= begin or span.start >= end:
                continue
            if span.end > end and not is_last:
                end = max(span.start, begin)
                break
            self._known.add([value], span.kind)
            moved = span._replace(start=max(0, span.start - begin), end=span.end - begin)
            changes.append((moved, self._show_value(span.kind, value)))
        for placeholder in self._policy.placeholder.finditer(text, max(0, end - 64)):
            if placeholder.start() < end < placeholder.end():
                end = max(begin, placeholder.start())
        self._shown, self._held = text[max(0, end - CONTEXT) : end], text[end:]
        return self._show_placeholders(replaced(text[begin:end], changes))
