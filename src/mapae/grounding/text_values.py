"""Finds the identifiers and names in a message, and what its words say that each one is."""

import re
from collections.abc import Collection

from mapae.grounding import actions, kinds
from mapae.grounding.amounts import amounts
from mapae.grounding.arguments import PLACEHOLDER, looks_like_code

MAX_TEXT_CHARS = 5000

_TOKEN = re.compile(
    r"(?<![A-Za-z\d_,./#-])#?([A-Za-z\d]+(?:[-_./][A-Za-z\d]+)*+)(?![A-Za-z\d_]|[,:]\d)"
)
_NOT_AN_ID = re.compile(
    r" ?(?:[십백천만억원%년월일개건명시분]|won|krw|dollar|day|month|more|st\b|th\b)", re.IGNORECASE
)
_NUMBER_OR_DATE = re.compile(
    r"[\d.]+(?:k?g|[kcm]m|[GM]B|[ap]m)|\d+\.\d+|\d{1,2}/\d{1,2}|\d{4}[./]\d\d?[./]\d\d?|\d+(?:st|nd|rd|th)"
)
_LETTER_CODE = re.compile(r"[A-Z]{5,}|[A-Za-z]{2,}(?:[._][A-Za-z]+)+|[A-Z]{2,}(?:-[A-Z]+)+")
_LAST_DIGITS = re.compile(
    r"(?:end(?:ing|s)(?: in| with)?|last (?:4|four)(?: digits)?(?: are| is)?"
    r"|[끝뒷뒤] ?\d?(?:자리|번호)\w?)[ :*]*(\d+)|(?<!\d)(\d+) ?[으]?로 끝",
    re.IGNORECASE,
)
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_MONTH = re.compile(
    r"(?<![\d-])(?:(?P<before>20\d\d)(?:년 ?|-(?=\d\d\b)))?"
    r"(?:(?P<korean>\d\d?)월(?! ?\d\d?일)|(?<=\d-)(?P<iso>\d\d)(?![\d-]))"
    rf"|\b(?P<name>(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?)\b"
    r"(?: (?P<after>20\d\d))?"
)
_YEAR = re.compile(r"(?<![\w,.#-])(20\d\d)(?:년|\b(?![,.-]\d| ?won))")
_CAPITALISED = r"\b(?!(?:I|Please|The|Check|Find|Look|Tell|Show|Get|Is|Has|Did|Does|Was|Can|If|For"
_CAPITALISED += (
    r"|Hi|Give|Got|Have|This|Cust|Customer|Caller|Client|Member|Mr|Mrs|Ms)\b)[A-Z][a-z]+"
)
_FULL_NAME = re.compile(rf"{_CAPITALISED}(?:[ -][A-Z][a-z-]+){{1,3}}(?:(?<=Ltd|Inc)\.)?")
_ONE_NAME = re.compile(rf"(?<=[a-z,] ){_CAPITALISED}\b|(?<!\w)['\"“‘]([^'\"”’\n]{{2,60}})['\"”’]")


def identifiers_in(text: str, known_kinds: Collection[str]) -> dict[str, str]:
    """Return each token that could be an identifier, with its kind or ""."""
    text = PLACEHOLDER.sub("", text[:MAX_TEXT_CHARS])
    numbers = {text[amount.start : amount.end] for amount in amounts(text)}
    found: dict[str, str] = {}
    for match in _TOKEN.finditer(text):
        token = match[1]
        if token.isdigit():
            is_number = token in numbers or token[0] == "0" or match[0] != token
            is_id = is_number and not _NOT_AN_ID.match(text, match.end())
        else:
            is_code = looks_like_code(re.sub("[./]", "-", token)) or _LETTER_CODE.fullmatch(token)
            is_id = bool(is_code) and not _NUMBER_OR_DATE.fullmatch(token)
        if is_id and not is_last_digits(token, text):
            found.setdefault(token, _label(text, match, known_kinds))
    return found


def is_labelled(value: str, kind: str, text: str) -> bool:
    """Return whether the text quotes the word, or calls it this kind, as in "user alice"."""
    text = text[:MAX_TEXT_CHARS]
    return any(
        kind in kinds.words(" ".join(text[: match.start()].split()[-2:]))
        or text.endswith(("'", '"', "`"), 0, match.start())
        for match in re.finditer(re.escape(value), text, re.IGNORECASE)
    )


def is_last_digits(value: str, text: str) -> bool:
    """Return whether the text gives the value as last digits: "the card ending in 4821"."""
    return value.isdigit() and any(value in found for found in _LAST_DIGITS.findall(text))


def is_quantity(value: str, text: str) -> bool:
    """Return whether the text gives the number only with a unit, as in 11월."""
    if not value.isdecimal():
        return False
    units = re.findall(rf"(?<!\d){value}(?!\d)([월원년%]|개월)?", text[:MAX_TEXT_CHARS])
    return bool(units) and all(units)


def months_in(text: str) -> list[tuple[int, int]]:
    """Return each year (0 if none is given) and month. In "2025년 1월과 2월", one serves both."""
    found = list(_MONTH.finditer(text[:MAX_TEXT_CHARS]))
    years = {year for match in found for year in match.group("before", "after") if year}
    months = []
    for match in found:
        year = match["before"] or match["after"] or (len(years) == 1 and min(years))
        name = (match["name"] or "")[:3]
        month = _MONTHS.index(name) + 1 if name else int(match["korean"] or match["iso"])
        months += [(int(year), month)] if 1 <= month <= 12 else []
    return list(dict.fromkeys(months))


def years_in(text: str) -> list[int]:
    return list(dict.fromkeys(map(int, _YEAR.findall(text[:MAX_TEXT_CHARS]))))


def full_names_in(text: str) -> list[str]:
    """Return the runs of capitalised words. Masking has already replaced Korean names."""
    return list(filter(None, map(_without_verb, _FULL_NAME.findall(text[:MAX_TEXT_CHARS]))))


def possible_names_in(text: str) -> list[str]:
    """Return the quotations, and single capitalised words that do not start a sentence."""
    matches = _ONE_NAME.finditer(_FULL_NAME.sub("", text[:MAX_TEXT_CHARS]))
    return [match[1] or match[0] for match in matches]


def _label(text: str, token: re.Match[str], known_kinds: Collection[str]) -> str:
    """Infer a token's kind from its prefix or nearby words, as in card_7hq2 or 주문 O-17."""
    if (prefix := kinds.kind_of(re.split(r"[-_./\d]", token[1])[0])) in known_kinds:
        return prefix
    if "room" in known_kinds and text.startswith("호", token.end()):
        return "room"
    before = kinds.kind_of(" ".join(text[: token.start()].split()[-2:]))
    after = kinds.words(" ".join(text[token.end() :].split()[:2]))
    return next((kind for kind in (before, *after[:1]) if kind in known_kinds), "")


def _without_verb(words: str) -> str:
    """Drop a capitalised first word that is a verb, as in "Refund Emily Carter"."""
    first, _, rest = words.partition(" ")
    return (rest if " " in rest else "") if actions.asked_for(first) else words
