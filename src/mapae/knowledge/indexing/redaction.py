"""A document's personal data: kept out of the index, with a way back for those who may read it."""

import hashlib
import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from mapae import privacy
from mapae.privacy.policy import Policy
from mapae.privacy.spans import replaced
from mapae.values import replace_surrogates

FORMAT = 2
"""Of stored pieces. Raise it to have every document read again."""

_MARKER = re.compile(r"\[([A-Z][A-Z0-9_]*)#\d+\]")


class Markers:
    """Replaces each of one document's values by a marker, such as `[PHONE#1]`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._markers: dict[tuple[str, str], str] = {}
        self.values: dict[str, str] = {}
        """By marker. A secret has no way back, so it is not here."""

    def __call__(self, text: str) -> str:
        found = self._policy.values(text)
        return replaced(text, ((span, self._marker(span.kind, value)) for span, value in found))

    def values_in(self, text: str) -> dict[str, str]:
        markers = (match[0] for match in _MARKER.finditer(text))
        return {marker: self.values[marker] for marker in markers if marker in self.values}

    def file_name(self, source: str) -> str:
        """Call it after the text: a name that stands alone here may have been found there."""
        path = PurePosixPath(source)
        suffix = path.suffix if path.suffix[1:].isalpha() else ""
        parts = source.removesuffix(suffix).split("/")
        if (name := "/".join(map(self._name_part, parts))) + suffix == source:
            return source
        # Two customers' files must stay apart. Letters alone are never taken for personal data.
        tag = self._policy.digest("file", source)[:8].translate(_AS_LETTERS)
        return f"{name}-{tag}{suffix}"

    def _name_part(self, part: str) -> str:
        part = self._policy.redact(part)
        # File names have other marks where text has spaces.
        for separators in ("_", r"[_+]|(?<!\d)[-.]|[-.](?!\d)"):
            spaced = re.sub(rf"(\[\w+\])|{separators}", lambda match: match[1] or " ", part)
            spans = self._policy.find(spaced)
            part = replaced(part, ((span, f"[{span.kind}]") for span in spans))
        for kind, value in self._longest_first:
            part = part.replace(value, f"[{kind}]")
        return part

    @cached_property
    def _longest_first(self) -> list[tuple[str, str]]:
        return sorted(self._markers, key=lambda found: -len(found[1]))

    def _marker(self, kind: str, value: str) -> str:
        marker = self._markers.setdefault((kind, value), f"[{kind}#{len(self._markers) + 1}]")
        if kind == "SECRET":
            return "[SECRET]"
        self.values[marker] = replace_surrogates(value)
        return marker


_AS_LETTERS = str.maketrans("0123456789", "ghjkmnpqrs")


def redacted(marked: str) -> str:
    return _MARKER.sub(r"[\1]", marked)


def filled(marked: str, values: Mapping[str, str], show: Callable[[str, str], str]) -> str:
    """With what `show` makes of each marker's kind and value."""

    def fill(match: re.Match[str]) -> str:
        return show(match[1], values[match[0]]) if match[0] in values else match[0]

    return _MARKER.sub(fill, marked)


@cache
def masking_rules() -> str:
    """It changes with the detectors, so that no index outlives the rules that made it."""
    digest = hashlib.sha256(f"{FORMAT} {version('mapae')}".encode())
    for file in sorted(Path(privacy.__file__).parent.rglob("*")):
        if file.suffix in (".py", ".toml"):
            digest.update(file.read_bytes())
    return digest.hexdigest()
