"""A second opinion on a word that is shaped like a name and has nothing telling beside it."""

from functools import cache
from typing import Any

REACH = 30
"""Characters on either side that Kiwi reads."""


@cache
def _kiwi() -> Any:
    from kiwipiepy import Kiwi  # type: ignore[import-untyped,unused-ignore]

    return Kiwi()


def is_proper_noun(text: str, start: int, end: int) -> bool:
    begin = max(0, start - REACH)
    tokens = _kiwi().tokenize(text[begin : end + REACH].replace("\0", " "))
    return any((t.start + begin, t.end + begin, t.tag) == (start, end, "NNP") for t in tokens)
