"""English and Korean text for the console, the chat apps and approval cards."""

import re
from functools import cache
from pathlib import Path

import yaml

LANGUAGES = ("en", "ko")
"""In the order of the entries in translations.yaml."""


class Translations:
    def __init__(self, language: str = "en") -> None:
        self._column = LANGUAGES.index(language)
        self.is_english = language == "en"
        """If so, recorded sentences and status codes can be shown as they are."""

    def text(self, key: str, **values: object) -> str:
        return _table()[key][self._column].format(**values)

    def has(self, key: str) -> bool:
        """Return whether the key has a wording in this language."""
        return key in _table() and _table()[key][self._column] is not None

    def label(self, group: str, name: str) -> str:
        """Translate a name from an open set, such as roles. An unknown name is returned as is."""
        return self.text(key) if (key := f"{group}.{name}") in _table() else name

    def duration(self, seconds: float) -> str:
        for unit, size in (("hours", 3600), ("minutes", 60), ("seconds", 1)):
            if seconds >= size:
                return self.text(f"unit.{unit}", n=f"{round(seconds / size, 1):g}")
        return f"{seconds * 1000:.0f} ms"


def pick_language(preferences: str, default: str = LANGUAGES[0]) -> str:
    """Return the first supported language in an Accept-Language header or a locale name."""
    found = re.search(rf"(?<![a-z])({'|'.join(LANGUAGES)})(?![a-z])", preferences.lower())
    return found[1] if found else default


@cache
def _table() -> dict[str, list[str]]:
    groups = yaml.safe_load(
        Path(__file__).with_name("translations.yaml").read_text(encoding="utf-8")
    )
    return {f"{group}.{name}": pair for group in groups for name, pair in groups[group].items()}


ENGLISH = Translations()
