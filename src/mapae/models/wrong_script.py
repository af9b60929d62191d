"""Notices an answer that begins in English when it should not, so that it can begin again.

Small models ignore a request for Korean, but go on in Korean once they have begun in it.
"""

import re
from collections.abc import Callable

from mapae.models.draft import Draft

_ENGLISH = re.compile(r"\s*(?:\[\w+\]('s)? )?[A-Za-z][a-z']*(?:,? [A-Za-z][a-z']*[ ,.:!]|[.!])")
_UNDECIDED = re.compile(r"\s*(?:\[\w*\]?('s?)? ?)?(?:[A-Za-z][a-z']*,?(?: [A-Za-z]?[a-z']*)?)?")


class WrongScriptDetector:
    """Text is held back from `on_text` until its first words are known to be fine."""

    def __init__(self, draft: Draft) -> None:
        self.found = False
        self._draft, self._opening = draft, ""
        self._on_text: Callable[[str], None] = draft.on_text
        draft.on_text = self._feed

    def _feed(self, piece: str) -> None:
        self._opening += piece
        # Beginning again would repeat a thought, which costs more than a second answer.
        self.found = (
            bool(_ENGLISH.match(self._opening)) and not "".join(self._draft.reasoning).strip()
        )
        if not (self.found or _UNDECIDED.fullmatch(self._opening)):
            self._draft.on_text = self._on_text
            self._on_text(self._opening)
