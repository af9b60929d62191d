"""Masks a model's streamed text for display to a person."""

import re
from collections.abc import Callable
from functools import cached_property

from mapae.privacy.detectors.addresses import ADDRESS_START
from mapae.privacy.known_values import ExtendedIndex, KnownValueIndex
from mapae.privacy.policy import Policy
from mapae.privacy.spans import replace_spans
from mapae.values import replace_surrogates

CONTEXT_CHARACTERS = 200
"""How many characters of already displayed text the detectors see as context."""
MAX_BUFFERED = 600

_WORD = re.compile(r"\S+")
_MAY_START_VALUE = re.compile(r"[^a-z.,;:!?'\"-]")
_DIGIT = re.compile(r"\d")


class StreamMasker:
    """Buffers the last few words for as long as they could still become personal data."""

    def __init__(
        self,
        policy: Policy,
        known: Callable[[], KnownValueIndex],
        show_value: Callable[[str, str], str],
        show_placeholders: Callable[[str], str],
    ) -> None:
        self._policy, self._load_known = policy, known
        self._show_value, self._show_placeholders = show_value, show_placeholders
        self._shown = self._buffer = ""

    @cached_property
    def _known(self) -> KnownValueIndex:
        return ExtendedIndex(self._load_known())

    def feed(self, text: str) -> str:
        """Add a chunk of the stream, and return the text that is now safe to display."""
        self._buffer += replace_surrogates(text)
        cut = self._safe_length()
        return self._release(cut) if cut > 0 else ""

    def flush(self) -> str:
        """Return the remaining text at the end of the stream."""
        return self._release(len(self._buffer), is_last=True) if self._buffer else ""

    def _safe_length(self) -> int:
        """Return how much of the buffer later chunks cannot affect. It ends at a word boundary."""
        buffer = self._buffer
        words = list(_WORD.finditer(buffer, max(0, len(buffer) - MAX_BUFFERED)))
        if not words:
            return 0 if self._policy.patterns else len(buffer)
        limit = len(buffer) if buffer[-1].isspace() else words[-1].start()
        for distance, word in enumerate(reversed(words[-10:]), 1):
            if (
                (distance <= 4 and _MAY_START_VALUE.search(word[0]))
                or (distance <= 8 and (self._policy.patterns or _DIGIT.search(word[0])))
                or ADDRESS_START.match(buffer, word.start())
            ):
                limit = word.start()
        limit = min(limit, self._known.partial_match_start(buffer))
        if limit == len(buffer):
            return limit
        return max((word.start() for word in words if word.start() <= limit), default=0)

    def _release(self, cut: int, is_last: bool = False) -> str:
        """Mask and return up to `cut` characters of the buffer, without splitting a value."""
        text, begin = self._shown + self._buffer, len(self._shown)
        end, changes = begin + cut, []
        # An incomplete value can look like another kind, so keep it until it is complete.
        for span, value in self._policy.values(text, "", self._known):
            if span.end <= begin or span.start >= end:
                continue
            if span.end > end and not is_last:
                end = max(span.start, begin)
                break
            self._known.add([value], span.kind)
            shifted = span._replace(start=max(0, span.start - begin), end=span.end - begin)
            changes.append((shifted, self._show_value(span.kind, value)))
        for placeholder in self._policy.placeholder.finditer(text, max(0, end - 64)):
            if placeholder.start() < end < placeholder.end():
                end = max(begin, placeholder.start())
        self._shown, self._buffer = text[max(0, end - CONTEXT_CHARACTERS) : end], text[end:]
        return self._show_placeholders(replace_spans(text[begin:end], changes))
