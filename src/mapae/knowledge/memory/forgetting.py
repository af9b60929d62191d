"""Hides forgotten values in earlier turns.

Matching is by word, so rephrased values are hidden too.
"""

import re
import unicodedata
from collections import defaultdict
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
_PASSAGE = re.compile(r"[^{}]+")
"""A record of a JSON result, or a stretch of plain text."""
_MENTIONED, _RESTATED = 0.5, 0.7
"""The share of a value's words that makes a conversation, or a record of a result, a copy of it."""
_AFTER_ESCAPE = r"(?<=\\[nrt])"
"""A word boundary in JSON text, where an escaped line break ends in a letter."""


def forgotten_words(
    forgotten: Iterable[ForgottenValue], policy: Policy, hidden: Mapping[str, str]
) -> dict[str, datetime]:
    """Map each word and placeholder of the forgotten values to when it was last forgotten.

    Earlier turns contain personal data only as placeholders, so no real value is returned.
    """
    found: dict[str, datetime] = {}
    hidden = dict(hidden)  # a thread that masks a large value may be adding to it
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
    if not later:
        return {}
    text = "\n".join(map(run_text, earlier))
    found: dict[str, datetime] = {}
    for each in later:
        words = forgotten_words([each], policy, hidden)
        is_mentioned = _restates(text, list(words), _MENTIONED)
        found |= {word: at for word, at in words.items() if is_mentioned or _is_placeholder(word)}
    if not found:
        return {}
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


def values_since(started: RunStarted, earlier: RunStarted) -> list[list[str]]:
    """Like `since`, but grouped by value. The words of one value share their time."""
    values = defaultdict(list)
    for word in since(started, earlier):
        values[started.forgotten[word]].append(word)
    return list(values.values())


def from_result(text: str, values: Sequence[Sequence[str]]) -> str:
    """Hide forgotten values in a tool's result. Words that it merely shares with one are kept."""

    def hide(passage: re.Match[str]) -> str:
        words = [
            word
            for value in values
            for is_restated in [_restates(passage[0], value, _RESTATED)]
            for word in value
            if is_restated or _is_placeholder(word)
        ]
        return without(passage[0], words)

    return _PASSAGE.sub(hide, unicodedata.normalize("NFC", text)) if values else text


def _restates(text: str, value: Sequence[str], share: float) -> bool:
    """Return whether one passage of the text has at least this share of a value's words."""
    words = [word for word in value if " " not in word and not _is_placeholder(word)]
    # A word that is made of the others, as a compound is, must not count again.
    words = [w for w in words if not any(o != w and o in w for o in words)] or list(value)
    patterns = [re.compile(_word_pattern(word), re.I) for word in words]
    present = [pattern for pattern in patterns if pattern.search(text)]
    needed = max(1, share * len(words))
    return len(present) >= needed and any(
        sum(bool(pattern.search(passage)) for pattern in present) >= needed
        for passage in _PASSAGE.findall(text)
    )


def _is_placeholder(word: str) -> bool:
    return bool(re.fullmatch(r"\[\w+\]", word))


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
