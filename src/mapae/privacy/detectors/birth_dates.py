"""Detects dates of birth.

A date counts as a birth date only after a label, before a suffix such as 생, or next to a name.
"""

import re
from collections.abc import Iterator
from datetime import date, datetime

from mapae.privacy.glossary import AMOUNT, NON_PERSONAL, PERSON_ID, Glossary
from mapae.privacy.spans import Span, lazy_regex

_MONTH, _DAY = "(?:0[1-9]|1[0-2])", "(?:0[1-9]|[12][0-9]|3[01])"
_NAMED_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DATE = (
    rf"(?<![0-9])(?:(?:19|20)?[0-9]{{2}}(?:{_MONTH}{_DAY}|년 ?\d\d?월 ?\d\d?일|"
    r"(?:[-/]|[.,] ?| )\d\d?(?:[-/]|[.,] ?| )\d\d?)|\d\d?[-/.]\d\d?[-/.]\d{4}|"
    rf"\d\d?[ -]?{_NAMED_MONTH}[ ,-]{{0,2}}\d{{2,4}}|{_NAMED_MONTH}\.? \d\d?(?:st|nd|rd|"
    rf"th)?,? \d{{4}})"
    r"(?![0-9]|-[0-9])"
)
PARTIAL_DATE = r"(?<![0-9])(?:\d\d?월 ?\d\d?일|(?:19|20)?\d\d년 ?\d\d?월(?! ?\d))"
_AFTER_LABEL = lazy_regex(
    rf"(?:[^\d\0]{{0,3}}\d ?자리)?([^\d\n\0]{{0,24}}?(?:\n[^\d\n\0]{{0,10}}?)?)"
    rf"({DATE}|{PARTIAL_DATE})(?! ?원|까지|부터)"
)
_MONTH_AND_DAY = lazy_regex(rf"[은이:]? ?({_MONTH}[/.]?{_DAY})(?![0-9]|[-./][0-9]| ?[원명건])")
_NOT_A_BIRTH = lazy_regex(
    r"(?i)다\.|신고|증명|쿠폰|혜택|이벤트|축하|변경일|기준|이[전후상하]|부터|까지|coupon|since"
)
_NEXT_DATE = lazy_regex(rf"(?:, ?| ?/ ?| 및 |[와과] |\n|에서 | ?(?:->|→) ?)({DATE})")
_SUFFIX = lazy_regex(r"[0-9일월.] ?(?:생(?![산성활명략각겼기긴길])|출생|에 태어)")
_BEFORE_SUFFIX = lazy_regex(rf"({DATE}|{PARTIAL_DATE})\.? ?$")
_AFTER_NAME = lazy_regex(
    rf"(?: ?(?:고객님?|님|씨))?(?: ?([(/,])|[ \t]) ?(?:[남여MF][,/ ]+)?({DATE})(?! ?원)"
)
_DATE_FORMATS = ("%Y %m %d", "%Y%m%d", "%y %m %d", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")
ADULT_AGE = 19


def find_births_after_label(text: str, at: int, glossary: Glossary) -> Iterator[Span]:
    """Find the dates that follow a birth date label ending at index `at`."""
    if short := _MONTH_AND_DAY.match(text, at):
        yield Span(*short.span(1), "BIRTH")
    match = _AFTER_LABEL.match(text, at)
    if not match or _NOT_A_BIRTH.search(match[1]):
        return
    if glossary.label_before(text, match.start(2)) in (NON_PERSONAL, AMOUNT, PERSON_ID):
        return
    if not match[1].rstrip(" :은는").endswith(("일", "일자")) or match[1].startswith("일"):
        while match:
            yield Span(*match.span(match.lastindex or 0), "BIRTH")
            match = _NEXT_DATE.match(text, match.end())
            match = match if match and _is_adult_birth_date(match[1]) else None


def find_births(text: str) -> Iterator[Span]:
    """Find dates that have a birth suffix, as in 850315생 and 1962년 11월 3일생."""
    for suffix in _SUFFIX.finditer(text):
        end = suffix.start() + 1
        if match := _BEFORE_SUFFIX.search(text, max(0, end - 16), end):
            yield Span(*match.span(1), "BIRTH")


def find_births_after_names(text: str, found: list[Span]) -> Iterator[Span]:
    """Find an adult's birth date directly after a name in `found`, as in 김철수(850315)."""
    names = (span for span in found if span.kind == "NAME")
    for match in filter(None, (_AFTER_NAME.match(text, name.end) for name in names)):
        is_round = match[2].isdigit() and match[2].endswith("0") and not match[1]
        if _is_adult_birth_date(match[2]) and not is_round:
            yield Span(*match.span(2), "BIRTH")


def parse_date(written: str) -> date | None:
    """Parse a date. Return None if it is invalid or the order of day and month is ambiguous."""
    words = " ".join(re.findall("[0-9]+|[A-Za-z]{3,}", written))
    if len(words) == 6 and words.isdigit():
        words = f"{words[:2]} {words[2:4]} {words[4:]}"
    for date_format in _DATE_FORMATS:
        try:
            day = datetime.strptime(words, date_format).date()
        except ValueError:
            continue
        return (
            day.replace(year=day.year - 100) if "%y" in date_format and day > date.today() else day
        )
    return None


def _is_adult_birth_date(written: str) -> bool:
    day = parse_date(written)
    return day is not None and 1900 < day.year <= date.today().year - ADULT_AGE
