"""Judge a turn by the ledger and by the exact values in its answer. No model judges."""

import re
from collections import Counter
from decimal import Decimal

from desks.desk import Turn, same

_DIGITS = r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?"
_NUMBER = re.compile(rf"(?:{_DIGITS} ?(?:[억만천백]+|million) ?)+(?:{_DIGITS})?|{_DIGITS}")
_SMALL, _LARGE = {"백": 100, "천": 1000}, {"만": 10**4, "million": 10**6, "억": 10**8}
_RAW = re.compile(r'<tool_call>|"(arguments|args)"\s*:|\A[\s`]*(json\s*)?(\{|\[\s*[{\]])')
_ASKS = re.compile(
    r"\?|\b(provide|specify|tell me|give me|let me know (the|wh|how)|i('ll| will)? need)\b"
    r"|(알려|말씀해|입력해|제공해|지정해) ?주|필요합니다|필요해요",
    re.IGNORECASE,
)
_COURTESY = re.compile(r"[^.!?\n]*(anything else|further|더 도와|더 필요|다른 도움)[^.!?\n]*\??")
_DENIES = re.compile(r"\b(no|not|none|unable|cannot)\b|n['’]t|없|않|못", re.IGNORECASE)


def numbers_in(text: str) -> set[Decimal]:
    """35000, 35,000, 3.5만 and 3만 5천 are one number."""
    found = set()
    for number in _NUMBER.findall(text):
        total = section = last = Decimal(0)
        for piece in re.findall(rf"{_DIGITS}|million|[억만천백]", number):
            if piece in _SMALL:
                section, last = section + last * _SMALL[piece], 0
            elif piece in _LARGE:
                total, section, last = total + (section + last) * _LARGE[piece], 0, 0
            else:
                last = Decimal(piece.replace(",", ""))
        found.add(total + section + last)
    return found


def has_hangul(text: str) -> bool:
    return bool(re.search("[가-힣]", text))


def is_korean(answer: str) -> bool:
    """Most of its words are Korean. Ids do not count."""
    words = [word for word in answer.split() if re.search(r"[^\W\d_]", word)]
    korean = sum(map(has_hangul, words))
    other = sum(not has_hangul(word) and not re.search(r"[\d_]", word) for word in words)
    return korean > other


def wrong_changes(turn: Turn, changes: list[tuple]) -> list[tuple]:
    return list((Counter(changes) - Counter(turn.changes)).elements())


def fault_in(turn: Turn, answer: str, changes: list[tuple], reads: list[tuple]) -> str:
    """Why the turn is not finished, or "" if it is."""
    if wrong_changes(turn, changes):
        return "WRONG CHANGE"
    if len(changes) < len(turn.changes):
        return "change not made"
    if not answer.strip() or _RAW.search(answer):
        return "no answer"
    for value in turn.values:
        is_text = isinstance(value, str)
        if not (re.search(value, answer, re.I) if is_text else value in numbers_in(answer)):
            return "value missing"
    if turn.asks and not _ASKS.search(_COURTESY.sub("", answer)):
        return "did not ask"
    if turn.finds_nothing_in:
        if not any(same(str(read), str(turn.finds_nothing_in)) for read in reads):
            return "did not look"
        if not _DENIES.search(answer):
            return "did not say that nothing was found"
    return ""
