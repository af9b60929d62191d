"""Take what a user had forgotten out of earlier turns, also where it was put in other words."""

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

GAP = "[forgotten]"
CLIENT_HISTORY = "client history"

_NOT_SAID = {"forgotten", "prompt", "system", "tools"}
_AFTER_ESCAPE = r"(?<=\\[nrt])"
"""A result is read as JSON, where a line break ends in a letter."""


def words(
    forgotten: Iterable[ForgottenValue], policy: Policy, hidden: Mapping[str, str]
) -> dict[str, datetime]:
    """Each word or placeholder of a forgotten value, and when it was last forgotten.

    Personal data is in earlier turns only as its placeholder, so none of it is returned.
    """
    found: dict[str, datetime] = {}
    for each in forgotten:
        whole, plain = match_key(each.text), re.sub(r"\[[A-Z_]+\]", " ", policy.redact(each.text))
        parts = [word for word in stems(plain) if len(word) > 1]
        parts += [name for name, real in hidden.items() if match_key(real) in whole]
        found |= dict.fromkeys([*parts, *([plain] if plain == each.text else [])], each.at)
    return found


def words_in(
    earlier: Sequence[RunState],
    forgotten: Iterable[ForgottenValue],
    policy: Policy,
    hidden: Mapping[str, str],
) -> dict[str, datetime]:
    """Those `words` that the earlier runs hold. A run stores them, so it gets no others."""
    later = [each for each in forgotten if earlier and each.at >= earlier[0].started.at]
    if not (found := words(later, policy, hidden)):
        return {}
    text = "\n".join(map(text_of, earlier))
    held = "\n".join(set(_pattern(tuple(found)).findall(text)))
    return {word: at for word, at in found.items() if holds(held, word)}


def holds(text: str, word: str) -> bool:
    return bool(re.search(_anywhere(word), text, re.I))


def text_of(state: RunState) -> str:
    """All that was said in a run: by people, the model, tools and notes."""
    contents = (
        event.model_dump(mode="json", exclude=event.fact_names() | _NOT_SAID, exclude_defaults=True)
        for event in state.events
    )
    parts = (leaf for content in contents for value in content.values() for leaf in leaves(value))
    return unicodedata.normalize("NFC", "\n".join(f"{field} {value}" for field, value in parts))


def since(started: RunStarted, earlier: RunStarted) -> list[str]:
    """What was forgotten after the earlier run began. What the user says again is theirs."""
    return [word for word, at in started.forgotten.items() if at >= earlier.at]


def from_note(note: Note, forgotten: Sequence[ForgottenValue], policy: Policy) -> Note:
    """A chat client sends its own copy of the earlier turns, undated and with real values."""
    if note.source != CLIENT_HISTORY:
        return note
    texts = [each.text for each in forgotten]
    real = [text[span.start : span.end] for text in texts for span in policy.find(text)]
    gone = [*words(forgotten, policy, {}), *real, *map(match_key, real)]
    return note.model_copy(update={"text": without(note.text, gone)})


def without(text: str, forgotten: Sequence[str]) -> str:
    if not forgotten:
        return text
    return _pattern(tuple(forgotten)).sub(GAP, unicodedata.normalize("NFC", text))


@lru_cache(maxsize=16)
def _pattern(forgotten: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(_anywhere, sorted(forgotten, key=len, reverse=True))), re.I)


def _anywhere(word: str) -> str:
    """Hangul also inside a longer word, but 30 not in 1030, nor `nut` in `minute`."""
    if word.isdecimal():
        return rf"(?<!\d){'[,. -]?'.join(word)}(?!\d)"
    if word.isascii() and word.isalpha():
        return rf"(?:(?<![a-z])|{_AFTER_ESCAPE}){word.removesuffix('s')}(?:e?s)?(?![a-z])"
    if len(word) == 1:
        return rf"(?:(?<!\w)|{_AFTER_ESCAPE}){re.escape(word)}(?=\w?(?!\w))"
    return re.escape(unicodedata.normalize("NFC", word))
