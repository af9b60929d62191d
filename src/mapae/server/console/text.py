"""How others' text is shown on a page."""

import json
from collections.abc import Callable
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from mapae.messages import PICTURE_TYPES, Image
from mapae.server.markdown import contained
from mapae.server.words import ENGLISH, Words
from mapae.values import Json, escape_invisible

# A link could hide where it leads, and an image would be fetched. Both stay as they were written.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(
    ["image", "link", "autolink", "reference"]
)


def markdown(text: str, words: Words = ENGLISH) -> Markup:
    tokens = _MARKDOWN.parse(contained(text, words))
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
    return escape_invisible(value if is_plain else json.dumps(value, ensure_ascii=False))


def data_url(image: Image) -> str:
    is_picture = image.media_type in PICTURE_TYPES
    return f"data:{image.media_type};base64,{image.data}" if is_picture else ""


FILTERS: dict[str, Callable[[Any], str]] = {
    "pretty": pretty,
    "literal": literal,
    "data_url": data_url,
    "number": "{:,}".format,
}
