"""Keeps personal data out of the index, while letting a document's readers still see the values."""

import hashlib
import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from mapae import privacy
from mapae.privacy.policy import Policy
from mapae.privacy.spans import replace_spans
from mapae.values import replace_surrogates

FORMAT_VERSION = 4
"""The format version of stored chunks. Increase it to reindex every document."""

_MARKER = re.compile(r"\[([A-Z][A-Z0-9_]*)#\d+\]")


class Markers:
    """Replaces each personal value in one document with a marker, such as `[PHONE#1]`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._markers: dict[tuple[str, str], str] = {}
        self.values: dict[str, str] = {}
        """The value of each marker. Secrets are dropped and cannot be recovered."""

    def __call__(self, text: str) -> str:
        found = self._policy.values(text)
        return replace_spans(
            text, ((span, self._marker(span.kind, value)) for span, value in found)
        )

    def values_in(self, text: str) -> dict[str, str]:
        markers = (match[0] for match in _MARKER.finditer(text))
        return {marker: self.values[marker] for marker in markers if marker in self.values}

    def file_name(self, source: str) -> str:
        """Redact a file path. Call this after the text, so that names found there are known."""
        path = PurePosixPath(source)
        suffix = path.suffix if path.suffix[1:].isalpha() else ""
        parts = source.removesuffix(suffix).split("/")
        if (name := "/".join(map(self._redact_path_part, parts))) + suffix == source:
            return source
        # The tag keeps two customers' files distinct. It has no digits, so it is never masked.
        tag = self._policy.digest("file", source)[:8].translate(_AS_LETTERS)
        return f"{name}-{tag}{suffix}"

    def _redact_path_part(self, part: str) -> str:
        part = self._policy.redact(part)
        # File names use punctuation where text uses spaces.
        for separators in ("_", r"[_+]|(?<!\d)[-.]|[-.](?!\d)"):
            spaced = re.sub(rf"(\[\w+\])|{separators}", lambda match: match[1] or " ", part)
            spans = self._policy.find(spaced)
            part = replace_spans(part, ((span, f"[{span.kind}]") for span in spans))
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


def redact_markers(marked: str) -> str:
    """Replace each marker with `[KIND]`."""
    return _MARKER.sub(r"[\1]", marked)


def fill_markers(marked: str, values: Mapping[str, str], show: Callable[[str, str], str]) -> str:
    """Replace each marker with `show(kind, value)`."""

    def fill(match: re.Match[str]) -> str:
        return show(match[1], values[match[0]]) if match[0] in values else match[0]

    return _MARKER.sub(fill, marked)


@cache
def masking_rules() -> str:
    """Return a digest of the detectors, so that changing them invalidates existing indexes."""
    digest = hashlib.sha256(f"{FORMAT_VERSION} {version('mapae')}".encode())
    for file in sorted(Path(privacy.__file__).parent.rglob("*")):
        if file.suffix in (".py", ".toml"):
            digest.update(file.read_bytes())
    return digest.hexdigest()
