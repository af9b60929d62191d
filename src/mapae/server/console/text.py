"""The console's own words, and how others' text is shown."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from markdown_it import MarkdownIt
from markupsafe import Markup

from mapae.messages import PICTURE_TYPES, Image, Json, visible

LANGUAGES = ("en", "ko")
"""In the order of words.yaml."""

# A link could hide where it leads, and an image would be fetched. Both stay as they were written.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(
    ["image", "link", "autolink", "reference"]
)


class Words:
    def __init__(self, language: str) -> None:
        table = yaml.safe_load(Path(__file__).with_name("words.yaml").read_text(encoding="utf-8"))
        self._words: dict[str, str] = {
            f"{group}.{name}": versions[LANGUAGES.index(language)]
            for group, entries in table.items()
            for name, versions in entries.items()
        }

    def say(self, key: str, **values: object) -> str:
        return self._words[key].format(**values)

    def label(self, group: str, name: str) -> str:
        """For a set that others add to, such as roles: a name that has no words stands as it is."""
        return self._words.get(f"{group}.{name}", name)

    def duration(self, seconds: float) -> str:
        for unit, size in (("hours", 3600), ("minutes", 60), ("seconds", 1)):
            if seconds >= size:
                return self.say(f"unit.{unit}", n=f"{round(seconds / size, 1):g}")
        return f"{seconds * 1000:.0f} ms"


def markdown(text: str) -> Markup:
    tokens = _MARKDOWN.parse(text)
    for token in tokens:
        if style := token.attrs.pop("style", ""):  # the CSP allows no inline style
            token.attrs["class"] = str(style).removeprefix("text-align:")
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))


def pretty(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def literal(value: Json) -> str:
    """One value. Long numbers are grouped, so that a zero too many shows."""
    if type(value) in (int, float) and abs(value) >= 10_000:
        return f"{value:,}"
    is_plain = isinstance(value, str) and value and value == value.strip()
    return visible(value if is_plain else json.dumps(value, ensure_ascii=False))


def data_url(image: Image) -> str:
    is_picture = image.media_type in PICTURE_TYPES
    return f"data:{image.media_type};base64,{image.data}" if is_picture else ""


FILTERS: dict[str, Callable[[Any], str]] = {
    "markdown": markdown,
    "pretty": pretty,
    "literal": literal,
    "data_url": data_url,
    "number": "{:,}".format,
}
