"""Identifiers made of digits. They are judged together, since one's shape is often another's."""

import re
from collections.abc import Iterator, Mapping
from datetime import date

from mapae.privacy.detectors.alphanumeric_ids import REGIONS
from mapae.privacy.glossary import (
    ACCOUNT_ID,
    ACCOUNT_PART,
    AMOUNT,
    CARD_PART,
    COMPANY,
    PARTY,
    PERSON_ID,
    PLAIN,
    PUBLIC,
    Glossary,
)
from mapae.privacy.spans import Span, digits_of, regex, text_before

SPOKEN_DIGITS = str.maketrans("공영일이삼사오육륙칠팔구", "001234566789")

_SIX_DIGITS = regex(r"[0-9](?<![0-9].)(?<![0-9][-.,].)[0-9]{5}(?![0-9]{2})")
_RUN = regex(r"[0-9](?:[-. ()/_~·]{0,3}[0-9]){7,}+")
_GAP = r"(?: ?[-./_·~]-? ?| {1,2})?"
_AREA = r"(?:1[016-9]|2|3[1-3]|4[1-4]|5[1-5]|6[1-4]|[78]0|50[2-8]?)"
_PHONE = (
    rf"(?:(?:\+82\)?|(?:00)?82(?=[- ]?0?10)){_GAP}(?:\(0\) ?|0)?{_AREA}|\(0{_AREA}\)|0{_AREA}\)?)"
    rf"{_GAP}\d{{3,4}}{_GAP}\d{{4}}"
)
_FOREIGN_PHONE = r"\+(?!82)[1-9](?:\d{0,2}(?:[- ]\(?\d{1,4}\)?){1,3}[- ]\d{3,8}|\d{10,12}(?<!00))"
_SHAPES = {
    name: regex(rf"(?<![0-9])(?<![0-9]-)(?:(?<!\d\.)|(?=\d+-))(?:{shape})(?![-.]?[0-9])", re.ASCII)
    for name, shape in {
        "phone": rf"{_PHONE}|{_FOREIGN_PHONE}",
        "resident": r"\d{6}(?: ?[-./_~·] ?| {1,2})?\d{7}",
        "card": r"\d{4}( - |[-. /_]?)(?:\d{4}\1\d{4}\1\d{3,4}|\d{6}\1\d{4,5})",
        "joined": r"\d{2,24}(?:-\d{1,9}){0,4}",
        "spaced": r"\d{2,6}(?:(?:[ .]| - )\d{2,8}){2}"
        r"(?:(?:[ .]| - )\d{1,3}(?!\d|,\d| ?[만천백억원달건회개명%]))?",
        "loose": r"\d(?:[-. ]{0,3}\d){8,19}+",
    }.items()
}
_BORN = r"[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]"
_HALF_HIDDEN = regex(rf"{_BORN}(?:-[1-8](?![-.]?[0-9])|-?[1-8]?(?=[*●xX]{{6}}))([*●xX]{{6,8}})?")
_TWO_HALVES = regex(
    rf"({_BORN})([^0-9]{{1,16}}|\D{{0,8}}7 ?자리\D{{0,4}})([1-8][0-9]{{6}})(?![0-9]|[-.,][0-9]|"
    rf" ?원)"
)
_FRONT_HALF = regex(rf"{_BORN}(?![0-9])")
_OF_A_RESIDENT = regex(r"주민|민번|실명|외국인|생년|뒤|뒷|(?i:rrn|ssn|jumin)")
_BACK_HALF = regex(r"[1-8]\d{6}(?![\d원])")
_OF_THE_BACK = regex(r"[뒷뒤] ?(?:7 ?)?(?:자리|번호)[^\d\n]{0,6}$")
_SPOKEN = regex(
    r"[공영일이삼사오육칠팔구](?:[-., ]{0,2}[공영일이삼사오육륙칠팔구]){8,20}|"
    r"[공영]일[공영](?:[-. ]?[0-9]{4}){2}"
)
_LABEL_AFTER = regex(
    r"\W{0,2}번? ?(?:(?P<ACCOUNT>계좌|통장)|(?P<PHONE>(?:번호)?으?로 (?:연락|전화|문자|콜백)))"
)
_OTHER_NUMBER = regex(r"[가-힣]{2}번호[은는이가]?\W{0,3}$")
_LONG_RESIDENT = regex(r"19[0-9]{2}[01][0-9][0-3][0-9]-[1256][0-9]{6}")
_MOBILE = regex(r"01[016-9]-\d{3,4}-\d{4}|010\d{8}")
_OF_A_CHILD = regex("자녀|미성년|아이|아들|딸|손[자녀주]|피보험자")
_OF_A_CARD = regex("카드|(?i:card|visa|master|amex)|아멕스|비자|마스터")
_CALLING = regex("휴대폰|핸드폰|휴대전화|연락처|전화")
_GLUED_BEFORE = regex(r"(?<=[A-Za-z])|(?<=[A-Za-z]-)")
_IN_HEX = regex(r"-?[a-f][0-9a-f-]{3}")
_GLUED_AFTER = regex(r"-?[A-Za-z]")
UNIT = regex(r" ?(?:원(?![래장본])|달러|엔\b|유로|위안|won\b|KRW|USD|EUR|JPY|%)")
_CURRENCY = regex(r"(?:[₩$€¥]|KRW|USD|EUR|JPY) ?$")
_STATED_AMOUNT = regex(r"\d ?[만천백억원]|\d,\d{3}|[십백천]만|만 ?원|[금전잔]액")
_DATED = regex(r"(?:19[5-9]|20[0-4])\d(?:(?:0\d|1[0-2])[0-3]\d|-[01]?\d-|-\d+$)|97[89]-")
_NOT_ACCOUNTS = regex(r"\d{3}-\d\d-\d{5}|\d{4}-\d{4}-\d{4}|(?!\d{8}-\d\d$)\d+(?:-\d+)?")
_EPOCH = regex(r"1[6-9]\d{8}(?:\d{3})?")
_LIKE_AN_ACCOUNT = regex(
    r"(?:110|1002|3333)\d{9}|(?:30[12]|312|35[126])\d{10}|(?!00|2[4-9](?:0\d|"
    r"1[0-2])[0-3])\d{14}(?<!000)"
)
"""As they begin at Shinhan, Woori, KakaoBank and Nonghyup, or too long for most amounts."""
_BANKS = (
    "은행|뱅크|금고|[농수신축]협|우체국|증권|국민|신한|우리|하나|기업|제일|씨티|토스|카카오|"
    "[카케토]뱅|"
    "새마을|산업|부산|대구|경남|광주|전북|제주|저축|키움|미래에셋|한투|KB|NH|IBK|SC|KDB|iM|MG"
)
_BANK_BEFORE = regex(rf"(?:{_BANKS})\W{{0,3}}$")
_BANKING = regex(
    "(?:계좌|통장)(?!으?로|에| ?(?:이체|송금|[입출]금))|은행|뱅크|금고|[농수신축]협|우체국|"
    "(?i:account|acct|bank)"
)
_PAYING = regex("계좌|통장|[입출송]금|이체|환[불급]")
_BANKING_AFTER = regex(
    rf"\W{{0,2}}(?:[번이그]? ?(?:계좌|통장)|(?:{_BANKS})(?![가-힣])|[가-힣]{{2,4}}(?:은행|뱅크)|"
    rf"예금주|"
    r"의? ?(?:잔[액고]|거래 ?내역|입출금|지급 ?정지|해지|휴면|압류|예수금)"
    r"|(?:으?로|에서?) [^\n.]{0,24}(?:[입출송]금|이체|보내|부쳐|옮|환[불급]))"
)
_IN_A_LIST = regex(
    r"""(?:[\s,/;·|"'•*-]|\([^()\n]{0,12}\)|[와과및]|이?랑|하고|그리고|또는|and|or|\d\d?[.)] |"""
    r"""[①-⑳])+"""
)
_LICENSE = regex(r"(?:1[1-9]|2[0-68])-\d\d-\d{6}-\d\d")
_OLD_LICENSE = regex(r"\d\d-\d{6}-\d\d")
_REGION_BEFORE = regex(rf"(?:{REGIONS})[ -]?$")
_CENTURY = dict(zip("1256347890", [1900] * 4 + [2000] * 4 + [1800] * 2, strict=True))
_SAID = {
    "RRN": ("RRN", range(13, 14)),
    "PHONE": ("PHONE", range(8, 16)),
    "CARD": ("CARD", range(13, 20)),
    CARD_PART: ("CARD", range(13, 20)),
    "ACCOUNT": ("ACCOUNT", range(8, 25)),
    ACCOUNT_PART: ("ACCOUNT", range(8, 25)),
    ACCOUNT_ID: ("ACCOUNT", range(9, 17)),
    "LICENSE": ("LICENSE", range(10, 13)),
    "PASSPORT": ("PASSPORT", range(8, 10)),
    "HIDDEN": ("HIDDEN", range(8, 25)),
}
"""The kind that a label names, and how many digits one has."""
_NOT_IF_SHORT = regex(r"(?:19|20)\d\d\D?[01]\d\D?[0-3]\d|\d{5}000|1[568]\d\d\D?\d{4}")
"""Eight digits that are a date, an amount or a service number."""


def find_numbers(
    text: str, field: str, known: Mapping[str, str], glossary: Glossary
) -> Iterator[Span]:
    """`field` is the meaning of the text's field. `known` has kinds by their values' digits."""
    for six in _SIX_DIGITS.finditer(text):
        yield from _resident_parts(text, six.start(), field, glossary)
    listed, list_end = "", 0
    for run in _RUN.finditer(text):
        taken: set[int] = set()
        if _NOT_IF_SHORT.fullmatch(run[0]) or (run[0].isdigit() and _is_an_amount(run)):
            continue
        for shape, pattern in _SHAPES.items():
            if len(taken) >= len(run[0]):
                break
            for match in pattern.finditer(text, max(0, run.start() - 1), run.end() + 2):
                start, end = match.span()
                digits = digits_of(match[0])
                if len(digits) < 8 or start in taken or end - 1 in taken:
                    continue
                said = field if end - start == len(text) else glossary.label_before(text, start)
                # The label of a list, or the kind of its first number, holds for all of it.
                if listed and not said and _IN_A_LIST.fullmatch(text, list_end, start):
                    said = listed
                if not said and len(digits) == 8 and (after := _LABEL_AFTER.match(text, end)):
                    said = after.lastgroup or ""
                kind = _judge(shape, match, digits, said, known)
                if kind or (shape == "joined" and start >= list_end):
                    is_same = said in _SAID or said in (PLAIN, PERSON_ID) or not kind
                    listed, list_end = said if is_same else kind * (kind == "ACCOUNT"), end
                if kind:
                    taken.update(range(start, end))
                    region = kind == "LICENSE" and _REGION_BEFORE.search(text_before(text, start))
                    yield Span(start - len(region[0]) if region else start, end, kind)


def find_spoken_numbers(text: str, glossary: Glossary) -> Iterator[Span]:
    """As speech recognition writes them: 공일공 일이삼사 오육칠팔."""
    for match in _SPOKEN.finditer(text):
        digits = digits_of(match[0].translate(SPOKEN_DIGITS))
        kind = _kind_as_said(glossary.label_before(text, match.start()), digits)
        yield Span(*match.span(), kind or ("PHONE" if digits[0] == "0" else "HIDDEN"))


def _resident_parts(text: str, at: int, field: str, glossary: Glossary) -> Iterator[Span]:
    """A resident number that is cut short, or given in two parts."""
    if half := _HALF_HIDDEN.match(text, at):
        digits = digits_of(half[0]).ljust(7, "1").ljust(13, "0")
        said = glossary.label_before(text, half.start()) or field
        is_id = said == PLAIN or _is_recent(digits) or _GLUED_BEFORE.match(text, half.start())
        if half[1] or said == "RRN" or (not is_id and _resident(digits)):
            yield Span(*half.span(), _kind_as_said("RRN", digits))
    elif (born := _FRONT_HALF.match(text, at)) and glossary.label_before(text, at) == "RRN":
        yield Span(*born.span(), "RRN")
    if (back := _BACK_HALF.match(text, at)) and _OF_THE_BACK.search(text_before(text, at)):
        yield Span(*back.span(), "RRN")
    if both := _TWO_HALVES.match(text, at):
        is_said = _OF_A_RESIDENT.search(text_before(text, both.start()) + both[2])
        is_plain = both[2].isspace() and not both[3].endswith("00") and not _is_recent(both[1])
        if (is_said or is_plain) and (kind := _resident(both[1] + both[3])):
            yield from (Span(*both.span(1), kind), Span(*both.span(3), kind))


def _is_an_amount(digits: re.Match[str]) -> bool:
    text, (start, end) = digits.string, digits.span()
    has_unit = UNIT.match(text, end) or _CURRENCY.search(text, max(0, start - 4), start)
    return bool(has_unit) and text[start] != "0"


def _kind_as_said(said: str, digits: str) -> str:
    """The kind that a field or a label names, if so many digits can be one."""
    kind, lengths = _SAID.get(said, ("", range(0)))
    if len(digits) not in lengths:
        return ""
    return "FRN" if kind == "RRN" and digits[6] in "5678" else kind


def _judge(
    shape: str, match: re.Match[str], digits: str, said: str, known: Mapping[str, str]
) -> str:
    text, value, (start, end) = match.string, match[0], match.span()
    is_bare, is_alone, before = value == digits, len(value) == len(text), text_before(text, start)
    if is_bare and _is_an_amount(match):
        return ""
    # Not in 잔액은 110123456789로 보내줘.
    if is_bare and said == AMOUNT and value[0] != "0" and not _BANKING_AFTER.match(text, end):
        return ""
    if digits in known:
        return known[digits]
    if len(digits) == 8 and (shape == "spaced" or _NOT_IF_SHORT.fullmatch(value)):
        return ""
    if (kind := _kind_as_said(said, digits)) and not _IN_HEX.match(text, end):
        is_other = shape in ("spaced", "loose") and (digits[-3:] == "000" or _DATED.match(value))
        return "" if is_other else kind
    if len(digits) < 9 or shape == "loose" or (said == COMPANY and shape == "resident"):
        return ""
    is_glued = _GLUED_BEFORE.match(text, start) or _GLUED_AFTER.match(text, end)
    if said in (PLAIN, COMPANY, PERSON_ID, PUBLIC) or is_glued:
        # Only what no id or amount looks like.
        if shape == "phone" and said == PERSON_ID and not is_bare:  # 대표번호, 담당자 번호
            return "PHONE"
        if shape == "phone" and _MOBILE.fullmatch(value) and not (is_bare and said == PLAIN):
            return "PHONE"
        is_resident = shape == "resident" and not (is_bare and said != PERSON_ID)
        return _resident(digits) if is_resident and not _is_recent(digits) else ""
    match shape:
        case "phone":
            return "PHONE" if not is_bare or digits[0] == "0" or digits[:4] == "8210" else ""
        case "resident":
            if "-" in value and digits[6] in "12345678" and _is_month(digits):
                return _kind_as_said("RRN", digits)
            is_young = not is_alone and (_is_child(digits) or _OF_A_CHILD.search(before))
            is_banking = _BANKING.search(before) or _BANKING_AFTER.match(text, end)
            is_sure = (is_young or not _is_recent(digits)) and digits[-5:] != "00000"
            if is_sure and (kind := _resident(digits)):
                return "ACCOUNT" if is_banking and is_bare else kind
        case "card":
            is_named = bool(_OF_A_CARD.search(text[max(0, start - 16) : end + 12]))
            is_long = len(digits) == 16 and value.count("00") < 3
            is_sure = is_named or is_long or "-" in value or _luhn(digits)
            return "CARD" if digits[0] in "34569" and is_sure and digits[-6:] != "000000" else ""
        case _:
            return _account_or_license(shape, match, digits, said)
    return ""


def _account_or_license(shape: str, match: re.Match[str], digits: str, said: str) -> str:
    text, value, (start, end) = match.string, match[0], match.span()
    before, after = text_before(text, start), text[end : end + 24]
    if _LICENSE.fullmatch(value) or (
        _OLD_LICENSE.fullmatch(value) and _REGION_BEFORE.search(before)
    ):
        return "LICENSE"
    if len(value) == 10 and value[:2] == "10" and _CALLING.search(before + after):
        return "PHONE"  # a spreadsheet has dropped its first zero
    if _LONG_RESIDENT.fullmatch(value):
        return "RRN"
    if not 10 <= len(digits) <= 14:
        return ""
    at_bank, is_used = _BANK_BEFORE.search(before), _BANKING_AFTER.match(text, end)
    # Also one that begins like a date or ends like an amount.
    if shape == "joined" and at_bank and is_used:
        return "ACCOUNT"
    is_other_number = _OTHER_NUMBER.search(before) and not (is_used or _PAYING.search(before))
    if is_other_number or _DATED.match(value):
        return ""
    if shape == "joined" and not _NOT_ACCOUNTS.fullmatch(value):
        return "ACCOUNT"
    is_round = "-" not in value and digits.endswith("0000" if shape == "joined" else "000")
    is_other = value.count(".") == 3 or _EPOCH.fullmatch(value)
    if is_round or is_other or (shape == "spaced" and not value[:3].isdigit()):
        return ""
    if at_bank or is_used or said == PARTY or _BANKING.search(before):
        return "ACCOUNT"
    # In 이체 1523481927, it is the amount, unless it is very long or another amount is given.
    is_no_amount = len(value) > 11 or value[0] == "0" or _STATED_AMOUNT.search(after)
    is_paid = is_no_amount and value[:3] != "000" and _PAYING.search(before + after)
    return "ACCOUNT" if is_paid or _LIKE_AN_ACCOUNT.fullmatch(value) else ""


def _resident(digits: str) -> str:
    """By the date of birth alone: numbers issued since October 2020 have no check digit."""
    try:
        born = date(_CENTURY[digits[6]] + int(digits[:2]), int(digits[2:4]), int(digits[4:6]))
    except ValueError:
        return ""
    return _kind_as_said("RRN", digits) if 1900 <= born.year <= date.today().year else ""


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
