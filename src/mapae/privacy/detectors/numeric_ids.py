"""Detects numeric identifiers: resident, phone, card, account and driver licence numbers.

They are classified together because their formats overlap.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import date

from mapae.privacy.detectors.alphanumeric_ids import REGIONS
from mapae.privacy.glossary import (
    ACCOUNT_ID,
    ACCOUNT_PART,
    AMOUNT,
    CARD_PART,
    CORPORATE_NUMBER,
    ENDPOINT,
    NON_PERSONAL,
    PERSON_ID,
    PUBLIC_CONTACT,
    Glossary,
)
from mapae.privacy.spans import Span, digits_of, lazy_regex, text_before

SPOKEN_DIGITS = str.maketrans("공영일이삼사오육륙칠팔구", "001234566789")

_SIX_DIGITS = lazy_regex(r"[0-9](?<![0-9].)(?<![0-9][-.,].)[0-9]{5}(?![0-9]{2})")
_DIGIT_RUN = lazy_regex(r"[0-9](?:[-. ()/_~·]{0,3}[0-9]){7,}+")
_LONG_DIGITS = lazy_regex(r"[0-9]{8,}+")
_GAP = r"(?: ?[-./_·~]-? ?| {1,2})?"
_AREA = r"(?:1[016-9]|2|3[1-3]|4[1-4]|5[1-5]|6[1-4]|[78]0|50[2-8]?)"
_PHONE = (
    rf"(?:(?:\+82\)?|(?:00)?82(?=[- ]?0?10)){_GAP}(?:\(0\) ?|0)?{_AREA}|\(0{_AREA}\)|0{_AREA}\)?)"
    rf"{_GAP}\d{{3,4}}{_GAP}\d{{4}}"
)
_FOREIGN_PHONE = r"\+(?!82)[1-9](?:\d{0,2}(?:[- ]\(?\d{1,4}\)?){1,3}[- ]\d{3,8}|\d{10,12}(?<!00))"
_SHAPES = {
    name: lazy_regex(
        rf"(?<![0-9])(?<![0-9]-)(?:(?<!\d\.)|(?=\d+-))(?:{shape})(?![-.]?[0-9])", re.ASCII
    )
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
_BIRTH_DATE = r"[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]"
_HALF_HIDDEN = lazy_regex(
    rf"{_BIRTH_DATE}(?:-[1-8](?![-.]?[0-9])|-?[1-8]?(?=[*●xX]{{6}}))([*●xX]{{6,8}})?"
)
_TWO_HALVES = lazy_regex(
    rf"({_BIRTH_DATE})([^0-9]{{1,16}}|\D{{0,8}}7 ?자리\D{{0,4}})([1-8][0-9]{{6}})"
    r"(?![0-9]|[-.,][0-9]| ?원)"
)
_FRONT_HALF = lazy_regex(rf"{_BIRTH_DATE}(?![0-9])")
_RESIDENT_CONTEXT = lazy_regex(r"주민|민번|실명|외국인|생년|뒤|뒷|(?i:rrn|ssn|jumin)")
_BACK_HALF = lazy_regex(r"[1-8]\d{6}(?![\d원])")
_BACK_HALF_LABEL = lazy_regex(r"[뒷뒤] ?(?:7 ?)?(?:자리|번호)[^\d\n]{0,6}$")
_SPOKEN = lazy_regex(
    r"[공영일이삼사오육칠팔구](?:[-., ]{0,2}[공영일이삼사오육륙칠팔구]){8,20}|"
    r"[공영]일[공영](?:[-. ]?[0-9]{4}){2}"
)
_LABEL_AFTER = lazy_regex(
    r"\W{0,2}번? ?(?:(?P<ACCOUNT>계좌|통장)|(?P<PHONE>(?:번호)?으?로 (?:연락|전화|문자|콜백)))"
)
_OTHER_NUMBER = lazy_regex(r"[가-힣]{2}번호[은는이가]?\W{0,3}$")
_LONG_RESIDENT = lazy_regex(r"19[0-9]{2}[01][0-9][0-3][0-9]-[1256][0-9]{6}")
_MOBILE = lazy_regex(r"01[016-9]-\d{3,4}-\d{4}|010\d{8}")
_CHILD_CONTEXT = lazy_regex("자녀|미성년|아이|아들|딸|손[자녀주]|피보험자")
_CARD_CONTEXT = lazy_regex("카드|(?i:card|visa|master|amex)|아멕스|비자|마스터")
_PHONE_CONTEXT = lazy_regex("휴대폰|핸드폰|휴대전화|연락처|전화")
_LETTER_BEFORE = lazy_regex(r"(?<=[A-Za-z])|(?<=[A-Za-z]-)")
_HEX_AFTER = lazy_regex(r"-?[a-f][0-9a-f-]{3}")
_LETTER_AFTER = lazy_regex(r"-?[A-Za-z]")
CURRENCY_UNIT = lazy_regex(r" ?(?:원(?![래장본])|달러|엔\b|유로|위안|won\b|KRW|USD|EUR|JPY|%)")
_CURRENCY = lazy_regex(r"(?:[₩$€¥]|KRW|USD|EUR|JPY) ?$")
_STATED_AMOUNT = lazy_regex(r"\d ?[만천백억원]|\d,\d{3}|[십백천]만|만 ?원|[금전잔]액")
_DATE_OR_ISBN_PREFIX = lazy_regex(
    r"(?:19[5-9]|20[0-4])\d(?:(?:0\d|1[0-2])[0-3]\d|-[01]?\d-|-\d+$)|97[89]-"
)
_NOT_ACCOUNTS = lazy_regex(r"\d{3}-\d\d-\d{5}|\d{4}-\d{4}-\d{4}|(?!\d{8}-\d\d$)\d+(?:-\d+)?")
_EPOCH = lazy_regex(r"1[6-9]\d{8}(?:\d{3})?")
_LIKELY_ACCOUNT = lazy_regex(
    r"(?:110|1002|3333)\d{9}|(?:30[12]|312|35[126])\d{10}|(?!00|2[4-9](?:0\d|"
    r"1[0-2])[0-3])\d{14}(?<!000)"
)
"""Account prefixes of Shinhan, Woori, KakaoBank and Nonghyup, or too long for most amounts."""
_BANKS = (
    "은행|뱅크|금고|[농수신축]협|우체국|증권|국민|신한|우리|하나|기업|제일|씨티|토스|카카오|"
    "[카케토]뱅|"
    "새마을|산업|부산|대구|경남|광주|전북|제주|저축|키움|미래에셋|한투|KB|NH|IBK|SC|KDB|iM|MG"
)
_BANK_BEFORE = lazy_regex(rf"(?:{_BANKS})\W{{0,3}}$")
_BANKING_CONTEXT = lazy_regex(
    "(?:계좌|통장)(?!으?로|에| ?(?:이체|송금|[입출]금))|은행|뱅크|금고|[농수신축]협|우체국|"
    "(?i:account|acct|bank)"
)
_PAYMENT_CONTEXT = lazy_regex("계좌|통장|[입출송]금|이체|환[불급]")
_BANKING_AFTER = lazy_regex(
    rf"\W{{0,2}}(?:[번이그]? ?(?:계좌|통장)|(?:{_BANKS})(?![가-힣])|[가-힣]{{2,4}}(?:은행|뱅크)|"
    rf"예금주|"
    r"의? ?(?:잔[액고]|거래 ?내역|입출금|지급 ?정지|해지|휴면|압류|예수금)"
    r"|(?:으?로|에서?) [^\n.]{0,24}(?:[입출송]금|이체|보내|부쳐|옮|환[불급]))"
)
_LIST_SEPARATOR = lazy_regex(
    r"""(?:[\s,/;·|"'•*-]|\([^()\n]{0,12}\)|[와과및]|이?랑|하고|그리고|또는|and|or|\d\d?[.)] |"""
    r"""[①-⑳])+"""
)
_LICENSE = lazy_regex(r"(?:1[1-9]|2[0-68])-\d\d-\d{6}-\d\d")
_OLD_LICENSE = lazy_regex(r"\d\d-\d{6}-\d\d")
_REGION_BEFORE = lazy_regex(rf"(?:{REGIONS})[ -]?$")
_CENTURY = dict(zip("1256347890", [1900] * 4 + [2000] * 4 + [1800] * 2, strict=True))
_KIND_BY_LABEL = {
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
"""For each label meaning, the kind that it implies and the valid numbers of digits."""
_HARMLESS_EIGHT_DIGITS = lazy_regex(r"(?:19|20)\d\d\D?[01]\d\D?[0-3]\d|\d{5}000|1[568]\d\d\D?\d{4}")
"""Eight digits that are a date, a round amount or a service number."""


def find_numbers(
    text: str, field: str, known: Mapping[str, str], glossary: Glossary
) -> Iterator[Span]:
    """Find numeric identifiers.

    `field` is the meaning of the text's field. `known` maps the digits of known values to their
    kinds.
    """
    for six in _SIX_DIGITS.finditer(text):
        yield from _find_partial_resident_numbers(text, six.start(), field, glossary)
    list_label, list_end = "", 0
    for run in _DIGIT_RUN.finditer(text):
        taken: set[int] = set()
        if _HARMLESS_EIGHT_DIGITS.fullmatch(run[0]) or (run[0].isdigit() and _has_currency(run)):
            continue
        for shape, pattern in _SHAPES.items():
            if len(taken) >= len(run[0]):
                break
            for match in pattern.finditer(text, max(0, run.start() - 1), run.end() + 2):
                start, end = match.span()
                digits = digits_of(match[0])
                if len(digits) < 8 or start in taken or end - 1 in taken:
                    continue
                label = field if end - start == len(text) else glossary.label_before(text, start)
                # The label of a list, or the kind of its first number, applies to every item.
                if list_label and not label and _LIST_SEPARATOR.fullmatch(text, list_end, start):
                    label = list_label
                if not label and len(digits) == 8 and (after := _LABEL_AFTER.match(text, end)):
                    label = after.lastgroup or ""
                kind = _classify(shape, match, digits, label, known)
                if kind or (shape == "joined" and start >= list_end):
                    is_same = (
                        label in _KIND_BY_LABEL or label in (NON_PERSONAL, PERSON_ID) or not kind
                    )
                    list_label, list_end = label if is_same else kind * (kind == "ACCOUNT"), end
                if kind:
                    taken.update(range(start, end))
                    region = kind == "LICENSE" and _REGION_BEFORE.search(text_before(text, start))
                    yield Span(start - len(region[0]) if region else start, end, kind)


def separates_numbers(gap: str) -> bool:
    """Return whether the numbers on both sides are in one list, which may have invalid items."""
    return bool(_LIST_SEPARATOR.fullmatch(_LONG_DIGITS.sub(" ", gap)))


def find_spoken_numbers(text: str, glossary: Glossary) -> Iterator[Span]:
    """Find numbers spelled in Hangul, as speech recognition writes them: 공일공 일이삼사."""
    for match in _SPOKEN.finditer(text):
        digits = digits_of(match[0].translate(SPOKEN_DIGITS))
        kind = _kind_from_label(glossary.label_before(text, match.start()), digits)
        yield Span(*match.span(), kind or ("PHONE" if digits[0] == "0" else "HIDDEN"))


def _find_partial_resident_numbers(
    text: str, at: int, field: str, glossary: Glossary
) -> Iterator[Span]:
    """Find a resident number that is truncated, partly hidden or given in two parts."""
    if half := _HALF_HIDDEN.match(text, at):
        digits = digits_of(half[0]).ljust(7, "1").ljust(13, "0")
        label = glossary.label_before(text, half.start()) or field
        is_id = (
            label == NON_PERSONAL
            or _starts_with_recent_year(digits)
            or _LETTER_BEFORE.match(text, half.start())
        )
        if half[1] or label == "RRN" or (not is_id and _resident_kind(digits)):
            yield Span(*half.span(), _kind_from_label("RRN", digits))
    elif (born := _FRONT_HALF.match(text, at)) and glossary.label_before(text, at) == "RRN":
        yield Span(*born.span(), "RRN")
    if (back := _BACK_HALF.match(text, at)) and _BACK_HALF_LABEL.search(text_before(text, at)):
        yield Span(*back.span(), "RRN")
    if both := _TWO_HALVES.match(text, at):
        has_context = _RESIDENT_CONTEXT.search(text_before(text, both.start()) + both[2])
        looks_like_halves = (
            both[2].isspace()
            and not both[3].endswith("00")
            and not _starts_with_recent_year(both[1])
        )
        if (has_context or looks_like_halves) and (kind := _resident_kind(both[1] + both[3])):
            yield from (Span(*both.span(1), kind), Span(*both.span(3), kind))


def _has_currency(digits: re.Match[str]) -> bool:
    text, (start, end) = digits.string, digits.span()
    has_unit = CURRENCY_UNIT.match(text, end) or _CURRENCY.search(text, max(0, start - 4), start)
    return bool(has_unit) and text[start] != "0"


def _kind_from_label(label: str, digits: str) -> str:
    """Return the kind that a field or label implies, or "" if the length is wrong for it."""
    kind, lengths = _KIND_BY_LABEL.get(label, ("", range(0)))
    if len(digits) not in lengths:
        return ""
    return "FRN" if kind == "RRN" and digits[6] in "5678" else kind


def _classify(
    shape: str, match: re.Match[str], digits: str, label: str, known: Mapping[str, str]
) -> str:
    """Return the kind of a number that matched the pattern `shape`, or "" if it is not personal."""
    text, value, (start, end) = match.string, match[0], match.span()
    is_bare, is_whole_text, before = (
        value == digits,
        len(value) == len(text),
        text_before(text, start),
    )
    if is_bare and _has_currency(match):
        return ""
    # An amount label is overruled by banking words, as in 잔액은 110123456789로 보내줘.
    if is_bare and label == AMOUNT and value[0] != "0" and not _BANKING_AFTER.match(text, end):
        return ""
    if digits in known:
        return known[digits]
    if len(digits) == 8 and (shape == "spaced" or _HARMLESS_EIGHT_DIGITS.fullmatch(value)):
        return ""
    if (kind := _kind_from_label(label, digits)) and not _HEX_AFTER.match(text, end):
        is_other = shape in ("spaced", "loose") and (
            digits[-3:] == "000" or _DATE_OR_ISBN_PREFIX.match(value)
        )
        return "" if is_other else kind
    if len(digits) < 9 or shape == "loose" or (label == CORPORATE_NUMBER and shape == "resident"):
        return ""
    touches_letter = _LETTER_BEFORE.match(text, start) or _LETTER_AFTER.match(text, end)
    if label in (NON_PERSONAL, CORPORATE_NUMBER, PERSON_ID, PUBLIC_CONTACT) or touches_letter:
        # In this context, accept only formats that no id or amount has.
        if shape == "phone" and label == PERSON_ID and not is_bare:  # 대표번호, 담당자 번호
            return "PHONE"
        if (
            shape == "phone"
            and _MOBILE.fullmatch(value)
            and not (is_bare and label == NON_PERSONAL)
        ):
            return "PHONE"
        is_resident = shape == "resident" and not (is_bare and label != PERSON_ID)
        return (
            _resident_kind(digits) if is_resident and not _starts_with_recent_year(digits) else ""
        )
    match shape:
        case "phone":
            return "PHONE" if not is_bare or digits[0] == "0" or digits[:4] == "8210" else ""
        case "resident":
            if "-" in value and digits[6] in "12345678" and _has_valid_month(digits):
                return _kind_from_label("RRN", digits)
            is_young = not is_whole_text and (
                _is_child_number(digits) or _CHILD_CONTEXT.search(before)
            )
            is_banking = _BANKING_CONTEXT.search(before) or _BANKING_AFTER.match(text, end)
            is_sure = (is_young or not _starts_with_recent_year(digits)) and digits[-5:] != "00000"
            if is_sure and (kind := _resident_kind(digits)):
                return "ACCOUNT" if is_banking and is_bare else kind
        case "card":
            has_card_context = bool(_CARD_CONTEXT.search(text[max(0, start - 16) : end + 12]))
            is_long = len(digits) == 16 and value.count("00") < 3
            is_sure = has_card_context or is_long or "-" in value or _passes_luhn(digits)
            return "CARD" if digits[0] in "34569" and is_sure and digits[-6:] != "000000" else ""
        case _:
            return _classify_account_or_license(shape, match, digits, label)
    return ""


def _classify_account_or_license(shape: str, match: re.Match[str], digits: str, label: str) -> str:
    text, value, (start, end) = match.string, match[0], match.span()
    before, after = text_before(text, start), text[end : end + 24]
    if _LICENSE.fullmatch(value) or (
        _OLD_LICENSE.fullmatch(value) and _REGION_BEFORE.search(before)
    ):
        return "LICENSE"
    if len(value) == 10 and value[:2] == "10" and _PHONE_CONTEXT.search(before + after):
        return "PHONE"  # a spreadsheet dropped the leading zero
    if _LONG_RESIDENT.fullmatch(value):
        return "RRN"
    if not 10 <= len(digits) <= 14:
        return ""
    has_bank_before, has_banking_after = (
        _BANK_BEFORE.search(before),
        _BANKING_AFTER.match(text, end),
    )
    # With both cues, accept even a number that looks like a date or an amount.
    if shape == "joined" and has_bank_before and has_banking_after:
        return "ACCOUNT"
    is_other_number = _OTHER_NUMBER.search(before) and not (
        has_banking_after or _PAYMENT_CONTEXT.search(before)
    )
    if is_other_number or _DATE_OR_ISBN_PREFIX.match(value):
        return ""
    if shape == "joined" and not _NOT_ACCOUNTS.fullmatch(value):
        return "ACCOUNT"
    is_round = "-" not in value and digits.endswith("0000" if shape == "joined" else "000")
    is_other = value.count(".") == 3 or _EPOCH.fullmatch(value)
    if is_round or is_other or (shape == "spaced" and not value[:3].isdigit()):
        return ""
    if has_bank_before or has_banking_after or label == ENDPOINT or _BANKING_CONTEXT.search(before):
        return "ACCOUNT"
    # In 이체 1523481927 the number is the amount, unless it is very long or another amount follows.
    is_unlike_amount = len(value) > 11 or value[0] == "0" or _STATED_AMOUNT.search(after)
    is_payee = is_unlike_amount and value[:3] != "000" and _PAYMENT_CONTEXT.search(before + after)
    return "ACCOUNT" if is_payee or _LIKELY_ACCOUNT.fullmatch(value) else ""


def _resident_kind(digits: str) -> str:
    """Return RRN or FRN if the digits start with a valid birth date, and otherwise "".

    The check digit is ignored, because numbers issued since October 2020 have none.
    """
    try:
        born = date(_CENTURY[digits[6]] + int(digits[:2]), int(digits[2:4]), int(digits[4:6]))
    except ValueError:
        return ""
    return _kind_from_label("RRN", digits) if 1900 <= born.year <= date.today().year else ""


def _has_valid_month(digits: str) -> bool:
    return 1 <= int(digits[2:4]) <= 12


def _starts_with_recent_year(digits: str) -> bool:
    """Return whether the digits could be a millisecond timestamp or a recent order id."""
    return 15 <= int(digits[:2]) <= date.today().year % 100 + 1


def _is_child_number(digits: str) -> bool:
    """Return whether this is a resident number from 2000 or later with a valid check digit."""
    weighted = sum(int(d) * w for d, w in zip(digits, [*range(2, 10), *range(2, 6)], strict=False))
    return digits[6] in "34" and (11 - weighted % 11) % 10 == int(digits[12])


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(int(d) * (1 + n % 2), 10)) for n, d in enumerate(reversed(digits)))
    return sum(doubled) % 10 == 0
