"""Finds the row that "the last flight" or "the cheapest one" means."""

import re
from collections.abc import Callable, Sequence

from mapae.grounding import kinds
from mapae.values import Json, JsonObject

_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:]+)?|\d\d:\d\d(?::\d\d)?")
_NOT_A_RECORD = r"(?! (?:time|month|week|year|night|day|name|four|\d|\w+day\b))"
_RELATIVE = re.compile(
    r"\b(?:second|third|next|previous|before|after|than)\b|[두세] ?번째|다음|이전|직전|보다", re.I
)
_NOT_OF_A_RECORD = re.compile(
    r"\bat (?:the|your|\w+'s) (?:latest|earliest)|(?:est|recent) (?:way|method|option|possible)"
    r"|(?:빠른|싼|저렴한|큰) (?:방법|방식|시일|수단|문제)",
    re.IGNORECASE,
)
_MOST = r"(?:제일|가장) ?"


def _times(row: JsonObject) -> list[Json]:
    return [value for value in row.values() if isinstance(value, str) and _TIME.fullmatch(value)]


def _amount(row: JsonObject) -> list[Json]:
    found = [v for name, v in row.items() if kinds.is_amount(name) and type(v) in (int, float)]
    return found if len(found) == 1 else []


_SUPERLATIVES: list[tuple[str, Callable[[JsonObject], list[Json]], Callable[..., Json]]] = [
    (
        rf"\b(?:latest|most recent|newest|(?:the|his|her) last{_NOT_A_RECORD})\b"
        rf"|마지막(?!으로 ?(?:하나|한))|{_MOST}(?:최근|늦은)",
        _times,
        max,
    ),
    (rf"\b(?:earliest|oldest)\b|{_MOST}(?:빠른|이른|오래된)", _times, min),
    (rf"\b(?:biggest|largest|most expensive)\b|{_MOST}(?:큰|비싼)", _amount, max),
    (rf"\b(?:cheapest|smallest)\b|{_MOST}(?:싼|작은|저렴)", _amount, min),
]


def is_relative(request: str) -> bool:
    """Return whether the request places its record by another: "the one after Netflix"."""
    return bool(_RELATIVE.search(request))


def has_superlative(request: str) -> bool:
    said = (re.search(words, request, re.IGNORECASE) for words, _, _ in _SUPERLATIVES)
    return any(said) and not (is_relative(request) or _NOT_OF_A_RECORD.search(request))


def row_meant(rows: Sequence[JsonObject], request: str) -> JsonObject | None:
    """Return None unless the request has one superlative, and it singles out one row."""
    said = [(key, pick) for words, key, pick in _SUPERLATIVES if re.search(words, request, re.I)]
    if len(said) != 1 or len(rows) < 2:
        return None
    [(key, pick)] = said
    keys = list(map(key, rows))
    if not all(keys) or keys.count(best := pick(keys)) > 1:
        return None
    return rows[keys.index(best)]
