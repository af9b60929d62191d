"""Hides forgotten values in earlier turns.

Matching is by word, so rephrased values are hidden too.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache

from mapae.journal.event_values import Note
from mapae.journal.events import RunStarted
from mapae.journal.state import RunState
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.store import ForgottenValue
from mapae.knowledge.search.tokenizer import stems
from mapae.privacy.policy import Policy
from mapae.values import leaves

FORGOTTEN_MARK = "[forgotten]"
CLIENT_HISTORY = "client history"

_EXCLUDED_FIELDS = {"cause", "forgotten", "prompt", "system", "tools"}
_AFTER_ESCAPE = r"(?<=\\[nrt])"
"""A word boundary in JSON text, where an escaped line break ends in a letter."""


def forgotten_words(
    forgotten: Iterable[ForgottenValue], policy: Policy, hidden: Mapping[str, str]
) -> dict[str, datetime]:
    """Map each word and placeholder of the forgotten values to when it was last forgotten.

    Earlier turns contain personal data only as placeholders, so no real value is returned.
    """
    found: dict[str, datetime] = {}
    for each in forgotten:
        key, redacted = match_key(each.text), re.sub(r"\[[A-Z_]+\]", " ", policy.redact(each.text))
        parts = [word for word in stems(redacted) if len(word) > 1]
        parts += [name for name, real in hidden.items() if match_key(real) in key]
        found |= dict.fromkeys([*parts, *([redacted] if redacted == each.text else [])], each.at)
    return found


def words_in(
    earlier: Sequence[RunState],
    forgotten: Iterable[ForgottenValue],
    policy: Policy,
    hidden: Mapping[str, str],
) -> dict[str, datetime]:
    """Return the forgotten words that occur in the earlier runs.

    The new run stores the result, so it must not include words from outside this conversation.
    """
    later = [each for each in forgotten if earlier and each.at >= earlier[0].started.at]
    if not (found := forgotten_words(later, policy, hidden)):
        return {}
    text = "\n".join(map(run_text, earlier))
    matches = "\n".join(set(_pattern(tuple(found)).findall(text)))
    return {word: at for word, at in found.items() if contains_word(matches, word)}


def contains_word(text: str, word: str) -> bool:
    return bool(re.search(_word_pattern(word), text, re.I))


def run_text(state: RunState) -> str:
    """Return all text in a run: from people, the model, tools and notes."""
    contents = (
        event.model_dump(
            mode="json", exclude=event.fact_names() | _EXCLUDED_FIELDS, exclude_defaults=True
        )
        for event in state.events
    )
    parts = (leaf for content in contents for value in content.values() for leaf in leaves(value))
    return unicodedata.normalize("NFC", "\n".join(f"{field} {value}" for field, value in parts))


def since(started: RunStarted, earlier: RunStarted) -> list[str]:
    """Return the words forgotten after the earlier run began. Later turns may use them again."""
    return [word for word, at in started.forgotten.items() if at >= earlier.at]


def from_note(note: Note, forgotten: Sequence[ForgottenValue], policy: Policy) -> Note:
    """Hide forgotten values in a chat client's history, which has real values and no dates."""
    if note.source != CLIENT_HISTORY:
        return note
    texts = [each.text for each in forgotten]
    real = [text[span.start : span.end] for text in texts for span in policy.find(text)]
    to_hide = [*forgotten_words(forgotten, policy, {}), *real, *map(match_key, real)]
    return note.model_copy(update={"text": without(note.text, to_hide)})


def without(text: str, forgotten: Sequence[str]) -> str:
    """Replace each forgotten word in the text with `[forgotten]`."""
    if not forgotten:
        return text
    return _pattern(tuple(forgotten)).sub(FORGOTTEN_MARK, unicodedata.normalize("NFC", text))


@lru_cache(maxsize=16)
def _pattern(forgotten: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(_word_pattern, sorted(forgotten, key=len, reverse=True))), re.I)


def _word_pattern(word: str) -> str:
    """Return a pattern for a word.

    Hangul matches inside a longer word too, but 30 does not match in 1030, nor `nut` in `minute`.
    """
    if word.isdecimal():
        return rf"(?<!\d){'[,. -]?'.join(word)}(?!\d)"
    if word.isascii() and word.isalpha():
        return rf"(?:(?<![a-z])|{_AFTER_ESCAPE}){word.removesuffix('s')}(?:e?s)?(?![a-z])"
    if len(word) == 1:
        return rf"(?:(?<!\w)|{_AFTER_ESCAPE}){re.escape(word)}(?=\w?(?!\w))"
    return re.escape(unicodedata.normalize("NFC", word))
