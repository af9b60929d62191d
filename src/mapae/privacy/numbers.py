"""Identifiers made of digits. They are judged together, since one's shape is often another's."""

import re
from collections.abc import Iterator, Mapping
from datetime import date

from mapae.privacy.labels import AMOUNT, COMPANY, PARTY, PLAIN, label_before
from mapae.privacy.lazy import regex
from mapae.privacy.spans import Span, digits_of

_SIX_DIGITS = regex(r"[0-9](?:[^0-9]{0,3}[0-9]){5}")
"""Every identifier has them, and most texts do not."""
_RUN = regex(r"[0-9](?:[-. ()]{0,3}[0-9]){8,}+")
_GAP = r"(?: ?[-.] ?| )?"
_AREA = r"(?:1[016-9]|2|3[1-3]|4[1-4]|5[1-5]|6[1-4]|[78]0|50[2-8]?)"
_PHONE = (
    rf"(?:(?:\+82|82(?=[- ]?10)){_GAP}(?:\(0\) ?|0)?{_AREA}|\(0{_AREA}\)|0{_AREA}\)?)"
    rf"{_GAP}\d{{3,4}}{_GAP}\d{{4}}"
)
_SHAPES = {
    name: regex(rf"(?<![0-9])(?<![0-9]-)(?:(?<!\d\.)|(?=\d+-))(?:{shape})(?![-.]?[0-9])", re.ASCII)
    for name, shape in {
        "phone": rf"{_PHONE}|\+(?!82)[1-9]\d{{0,2}}(?:[- ]\(?\d{{1,4}}\)?){{1,3}}[- ]\d{{3,8}}",
        "resident": r"\d{6}(?: ?[-.] ?| )?\d{7}",
        "card": r"\d{4}( - |[-. ]?)(?:\d{4}\1\d{4}\1\d{3,4}|\d{6}\1\d{4,5})",
        "joined": r"\d{2,16}(?:-\d{1,9}){0,4}",
        "spaced": r"\d{3,6}(?:[ .]\d{2,8}){2}(?:[ .]\d{1,3}(?!\d|,\d| ?[만천백억원달건회개명%]))?",
    }.items()
}
_HALF_HIDDEN = regex(r"(?<![0-9])[0-9]{6}-[1-8]\*{6,8}")
_BACK_HALF = regex(r"[뒷뒤] ?(?:7 ?)?(?:자리|번호)[^\d\n]{0,6}([1-8]\d{6})(?![\d원])")
_MOBILE = regex(r"01[016-9]-\d{3,4}-\d{4}|010\d{8}")
_GLUED_BEFORE = regex(r"(?<=[A-Za-z])|(?<=[A-Za-z]-)")
_GLUED_AFTER = regex(r"-?[A-Za-z]")
_UNIT = regex(r" ?(?:원(?![래장본])|달러|won\b|KRW|USD|%)")
_DATED = regex(r"(?:19|20)\d\d(?:[01]\d[0-3]\d|-[01]?\d-|-\d+$)|97[89]-")
_NOT_ACCOUNTS = regex(r"\d{3}-\d\d-\d{5}|\d{4}-\d{4}-\d{4}|\d+(?:-\d+)?")
_EPOCH = regex(r"1[6-9]\d{8}(?:\d{3})?")
_BANKS_OWN = regex(r"(?:110|1002|3333)\d{9}|(?:30[12]|312|35[126])\d{10}")
"""How personal accounts begin at Shinhan, Woori, KakaoBank and Nonghyup."""
_BANKING = regex(
    "계좌|통장|은행|뱅크|금고|[농수신축]협|우체국|증권 |입금|송금|이체|(?i:account|acct|bank)|"
    r"(?:국민|신한|우리|하나|기업|제일|씨티|토스|카카오|카뱅|새마을|KB|NH|IBK)\W{0,3}$"
)
_BANK_BEFORE = regex(r"(?:은행|뱅크|[농수신]협|국민|신한|카뱅) ?$")
_BANKING_AFTER = regex(
    r"\W{0,2}(?:번? ?(?:계좌|통장)|[가-힣]{2,4}(?:은행|뱅크)|예금주|의? ?잔[액고]"
    r"|(?:으?로|에서?) [^\n.]{0,16}(?:입금|송금|이체|보내|부쳐))"
)
_REGIONS = "서울|부산|경기|강원|충[북남]|전[북남]|경[북남]|제주|대구|인천|광주|대전|울산"
_LICENSE = regex(r"(?:1[1-9]|2[0-68])-\d\d-\d{6}-\d\d")
_OLD_LICENSE = regex(r"\d\d-\d{6}-\d\d")
_REGION_BEFORE = regex(rf"(?:{_REGIONS})[ -]?$")
_SEVEN_DIGITS = regex(r"[0-9][0-9]{2}[A-Za-z0-9][0-9]{3}")
_PASSPORT = regex(
    r"[A-Za-z](?<![A-Za-z0-9_-].)[A-Z]?(?:[0-9]{7,8}|[0-9]{3}[A-Za-z][0-9]{4})(?![A-Za-z0-9]|-\d)"
)
_KOREAN_PASSPORT = regex(r"M(?!20[23]\d[01]\d[0-3]\d)\d{8}|[MSRODG]\d{3}[A-Z]\d{4}")
_CENTURY = dict(zip("1256347890", [1900] * 4 + [2000] * 4 + [1800] * 2, strict=True))
_SAID_LENGTHS = {
    "RRN": range(13, 14),
    "PHONE": range(9, 16),
    "CARD": range(13, 20),
    "ACCOUNT": range(9, 17),
    "LICENSE": range(10, 13),
    "PASSPORT": range(9, 10),
}


def find_numbers(text: str, field: str, known: Mapping[str, str]) -> Iterator[Span]:
    """`field` is the meaning of the text's field. `known` has kinds by their values' digits."""
    if not _SIX_DIGITS.search(text):
        return
    for half in _HALF_HIDDEN.finditer(text) if "***" in text else ():
        yield Span(*half.span(), kind_as_said("RRN", digits_of(half[0]).ljust(13, "0")))
    for half in _BACK_HALF.finditer(text) if not text.isascii() else ():
        yield Span(*half.span(1), "RRN")
    for run in _RUN.finditer(text):
        taken: set[int] = set()
        for shape, pattern in _SHAPES.items():
            for match in pattern.finditer(text, max(0, run.start() - 1), run.end() + 2):
                start, end = match.span()
                digits = digits_of(match[0])
                if len(digits) < 9 or start in taken or end - 1 in taken:
                    continue
                if kind := _judge(shape, text, start, end, digits, field, known):
                    taken.update(range(start, end))
                    region = kind == "LICENSE" and _REGION_BEFORE.search(_before(text, start, 3))
                    yield Span(start - len(region[0]) if region else start, end, kind)
    if field != PLAIN and _SEVEN_DIGITS.search(text):
        yield from _passports(text)


def _passports(text: str) -> Iterator[Span]:
    """A Korean one by its shape; any country's where the text speaks of passports."""
    for match in _PASSPORT.finditer(text):
        label = label_before(text, match.start())
        near = _before(text, match.start(), 200).lower() + text[match.end() : match.end() + 8]
        is_likely = _KOREAN_PASSPORT.fullmatch(match[0]) or "여권" in near or "passport" in near
        if label == "PASSPORT" or (is_likely and label != PLAIN):
            yield Span(*match.span(), "PASSPORT")


def kind_as_said(said: str, digits: str) -> str:
    """The kind that a field or a label names, if so many digits can be one."""
    if len(digits) not in _SAID_LENGTHS.get(said, ()):
        return ""
    return "FRN" if said == "RRN" and digits[6] in "5678" else said


def _judge(
    shape: str, text: str, start: int, end: int, digits: str, field: str, known: Mapping[str, str]
) -> str:
    value = text[start:end]
    is_bare, is_alone = value == digits, len(value) == len(text)
    if is_bare and not value.startswith("0") and _UNIT.match(text, end):
        return ""
    if digits in known:
        return known[digits]
    said = field if is_alone else label_before(text, start)
    if kind := kind_as_said(said, digits):
        return kind if shape != "spaced" or digits[-3:] != "000" else ""
    if said == AMOUNT:  # not in 잔액은 110-123-456789로 보내줘
        is_amount = is_bare and value[0] != "0" and not _BANKING_AFTER.match(text, end)
        said = PLAIN if is_amount else ""
    if said == COMPANY and shape == "resident":
        return ""
    is_glued = _GLUED_BEFORE.match(text, start) or _GLUED_AFTER.match(text, end)
    if said in (PLAIN, COMPANY) or is_glued:
        # Only what no id or amount looks like.
        if shape == "phone" and _MOBILE.fullmatch(value) and not (is_bare and said == PLAIN):
            return "PHONE"
        is_resident = shape == "resident" and not is_bare and not _is_recent(digits)
        return _resident(digits) if is_resident else ""
    match shape:
        case "phone":
            return "PHONE" if not is_bare or digits[0] == "0" or digits[:4] == "8210" else ""
        case "resident":
            if "-" in value and digits[6] in "12345678" and _is_month(digits):
                return kind_as_said("RRN", digits)
            is_sure = not _is_recent(digits) or (not is_alone and _is_child(digits))
            is_banking = _BANKING.search(_before(text, start)) or _BANKING_AFTER.match(text, end)
            if is_sure and digits[-5:] != "00000" and (kind := _resident(digits)):
                return "ACCOUNT" if is_banking else kind
        case "card":
            is_sure = _luhn(digits) or "-" in value or "카드" in _before(text, start)
            return "CARD" if digits[0] in "34569" and is_sure and digits[-6:] != "000000" else ""
        case _:
            return _account_or_license(shape, text, start, end, digits, said)
    return ""


def _account_or_license(shape: str, text: str, start: int, end: int, digits: str, said: str) -> str:
    value, before = text[start:end], _before(text, start)
    if _LICENSE.fullmatch(value) or (
        _OLD_LICENSE.fullmatch(value) and _REGION_BEFORE.search(before)
    ):
        return "LICENSE"
    if not 10 <= len(digits) <= 14:
        return ""
    # Also one that begins like a date or ends like an amount.
    if shape == "joined" and _BANK_BEFORE.search(before) and _BANKING_AFTER.match(text, end):
        return "ACCOUNT"
    if _DATED.match(value):
        return ""
    if shape == "joined" and not _NOT_ACCOUNTS.fullmatch(value):
        return "ACCOUNT"
    is_round = "-" not in value and digits.endswith("0000" if shape == "joined" else "000")
    if is_round or value.count(".") == 3 or _EPOCH.fullmatch(value):
        return ""
    is_banking = said == PARTY or _BANKING.search(before) or _BANKING_AFTER.match(text, end)
    return "ACCOUNT" if is_banking or _BANKS_OWN.fullmatch(value) else ""


def _before(text: str, at: int, most: int = 16) -> str:
    return text[max(0, at - most) : at]


def _resident(digits: str) -> str:
    """By the date of birth alone: numbers issued since October 2020 have no check digit."""
    try:
        born = date(_CENTURY[digits[6]] + int(digits[:2]), int(digits[2:4]), int(digits[4:6]))
    except ValueError:
        return ""
    return kind_as_said("RRN", digits) if 1900 <= born.year <= date.today().year else ""


def _is_month(digits: str) -> bool:
    return 1 <= int(digits[2:4]) <= 12


def _is_recent(digits: str) -> bool:
    """It begins as a time in milliseconds does, or as an order id with a date of these years."""
    return 15 <= int(digits[:2]) <= date.today().year % 100 + 1


def _is_child(digits: str) -> bool:
    weighted = sum(int(d) * w for d, w in zip(digits, [*range(2, 10), *range(2, 6)], strict=False))
    return digits[6] in "34" and (11 - weighted % 11) % 10 == int(digits[12])


def _luhn(digits: str) -> bool:
    doubled = (sum(divmod(int(d) * (1 + n % 2), 10)) for n, d in enumerate(reversed(digits)))
    return sum(doubled) % 10 == 0
