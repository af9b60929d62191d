"""Parses amounts as people write them: 39,000, 3만 9천원, 오십만원, 1.5 million, two hundred."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

MAX_VALUE = 10**27
"""Decimal arithmetic would round a larger amount that is written with units."""

PERCENT = re.compile(r" ?(?:%|per ?cent|퍼센트|프로)")
"""Matches after a number."""

_DIGITS = r"(?>\d{1,3}(?:[,，]\d{3}){1,9}(?!\d)|\d{1,30})(?:\.\d{1,30})?+"

_KOREAN_DIGITS = {word: Decimal(n) for n, word in enumerate("일이삼사오육칠팔구", 1)}
_KOREAN_UNITS = {"십": 10, "백": 100, "천": 1000, "만": 10**4, "억": 10**8, "조": 10**12}
_DIGIT = rf"(?:{_DIGITS}|[일이삼사오육칠팔구])"
_BELOW_10000 = "".join(rf"(?:{_DIGIT}?{unit} ?)?" for unit in "천백십") + rf"{_DIGIT}?"
_CURRENCY = r" ?(?:원|달러|엔|위안|유로)"
# Anything else after a numeral makes it part of a word, as in 백화점, 이체 or 천안.
_PARTICLE = (
    r"으?로|[을를은는이가도만씩에과와의]|까지|부터|짜리|정도|어치|보다|입니|인데|주|건|명|개"
)
_KOREAN = (
    r"(?!(?<=[가-힣])[이만] )(?=[\d.,，일이삼사오육칠팔구]{0,40} ?[십백천만억])"
    + "".join(rf"(?:{_BELOW_10000} ?{unit} ?)?" for unit in "억만")
    + rf"{_BELOW_10000}(?<! )(?:(?={_CURRENCY})|(?<=[십백천만억])(?=(?:{_PARTICLE})|[^가-힣\d]|$)"
    + r"|(?<=\d)(?![\d가-힣A-Za-z%]|[-/:.]\d))"
)
_TRILLIONS = (
    # Not the article 제3조, nor a word such as 구조.
    rf"(?:(?<!제)(?<!제 )(?=\d|(?<![가-힣])(?!구조|[이사백]조 )[일이삼사오육칠팔구십백천])"
    rf"{_BELOW_10000}(?<=[\d가-힣]) ?조"
    rf"(?={_CURRENCY}| ?{_DIGIT}? ?[십백천만억]| ?{_DIGITS}{_CURRENCY}) ?)"
)

_ENGLISH_NUMERALS = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
)
_ENGLISH_WORDS = dict(
    zip(_ENGLISH_NUMERALS.split(), [*range(1, 20), *range(20, 100, 10)], strict=True)
)
_ENGLISH_UNITS = {"hundred": 100, "thousand": 1000, "k": 1000, "million": 10**6, "m": 10**6}
_ENGLISH_UNITS |= {"billion": 10**9, "bn": 10**9}
_SCALE = "hundred|thousand|million|billion"
_WORD = rf"(?:{'|'.join(_ENGLISH_WORDS)}|{_SCALE})\b"
# "A thousand and sixty" is one amount, and "a thousand and two thousand" is two.
_LAST_WORDS = rf"(?!(?:\w{{3,9}}[ -]){{0,2}}(?:{_SCALE}))"
_ENGLISH = (
    rf"(?:{_DIGITS} ?(?:{_SCALE})\b|\b(?:half a )?{_WORD})"
    rf"(?:(?:(?<=dred) and |(?<=sand|lion) and (?={_LAST_WORDS})|[ -]){_WORD}){{0,24}}"
    rf"|{_DIGITS}(?:k|m|bn)(?![a-z\d])"
)

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_DAY, _YEAR = r"\d{1,2}(?:st|nd|rd|th)?(?![\d,.]\d|\d)", r"(?:19|20)\d\d(?!\d)"
_DATE = (
    r"\d{1,4}(?:[-/:]\d{1,8})+|\d{2,4}\. ?\d{1,2}\. ?\d{1,2}(?!\d)|\d{2,4} ?년(?! ?(?:간|동안))"
    r"|\d{1,2} ?월(?: ?\d{1,2} ?일)?|\d{1,2} ?시(?!간)(?: ?\d{1,2} ?분)?(?: ?\d{1,2} ?초)?"
    rf"|\b{_MONTH} (?:{_DAY}(?:,? {_YEAR})?|{_YEAR})|{_DAY} (?:of )?{_MONTH}\b(?:,? {_YEAR})?"
    rf"|20\d\d[01]\d[0-3]\d(?![\d,]|{_CURRENCY}| won)|\d{{1,2}} ?[ap]m\b"
)
_VAGUE = (
    # As in 수백만원, 삼사만원, 10여만원 and 3,4만원. Of 3~4만원, only the end is whole.
    r"(?:(?<![가-힣])수|몇 ?|일이|이삼|삼사|사오|오육|육칠|칠팔|\d{1,9}여 ?|\d,\d ?)"
    r"[십백천만억]{1,4}|\d{1,9}(?= ?~ ?\d{1,9} ?[십백천만억])|천만(?:에요|의 말|다행)"
    # Groups that another country's notation may join.
    r"|\d{1,3}(?:\.\d{3}){2,9}|\d{1,3}(?: \d{3}){0,8} 0\d\d(?: \d{3}){0,8}(?!\d)"
)
_AMOUNT = re.compile(
    r"(?=[-\d일이삼사오육칠팔구십백천만억수몇abdefhjmnost])"
    # Not the 17 of O-17, nor the inside of another number. 1001,39000 is two cells of a table.
    r"(?:(?<![A-Za-z\d_])(?<![A-Za-z\d][-./])(?<!\d[,:])|(?<=KRW|USD|EUR)"
    r"|(?<=\d{4},)|(?<=\d,)(?=\d{4}))"
    rf"(?:{_DATE}|{_VAGUE}|-?(?:(?P<korean>{_TRILLIONS}(?:{_KOREAN}|{_DIGITS})?|{_KOREAN})"
    rf"|(?P<english>{_ENGLISH})|(?P<plain>{_DIGITS})(?![-/]?\d|-[A-Z])))",
    re.IGNORECASE,
)
_LOOKALIKES = frozenset("\u0130\u0131\u017f\u212a")
"""Letters that match i, s and k when case is ignored, but are in no numeral."""
_KOREAN_PART = re.compile(r"[\d.]+|[가-힣]")
_HAS_CURRENCY = re.compile(_CURRENCY)
_NATIVE_NUMERALS = "한 두 세 네 다섯 여섯 일곱 여덟 아홉 열"
_COUNTS = {word: n for n, word in enumerate(_NATIVE_NUMERALS.split(), 1)}
_COUNT = re.compile(rf"(?<![가-힣])({'|'.join(_COUNTS)}) ?(?:[개건명장주대권병잔]|박스|상자|세트)")


class Amount(NamedTuple):
    value: Decimal
    start: int
    end: int


def amounts(text: str) -> Iterator[Amount]:
    """Yield each amount in the text, skipping dates, times, parts of ids and ambiguous forms."""
    for match in _AMOUNT.finditer(text):
        if match["korean"]:
            value = _korean(match)
        elif said := match["english"]:
            value = _english(said) if _LOOKALIKES.isdisjoint(said) else None
        else:
            value = Decimal(_without_commas(match["plain"])) if match["plain"] else None
        if value is not None and (match["plain"] or value < MAX_VALUE):
            end = match.start() + len(match[0].rstrip())
            yield Amount(-value if match[0][0] == "-" else value, match.start(), end)


def has_amount(text: str, number: float) -> bool:
    return any(amount.value == Decimal(str(number)) for amount in amounts(text))


def in_digits(text: str) -> str:
    """Rewrite Korean amounts such as 3만 5천원 as 35000원, since small models misread them."""
    parts, done = [], 0
    for value, start, end in amounts(text):
        if not text[start:end].isascii():
            parts += [text[done:start], f"{value.normalize():f}"]
            done = end
    return "".join(parts) + text[done:]


def has_count(text: str, number: Decimal) -> bool:
    """Return whether the text has the number as a Korean count, as in 두 개."""
    return any(_COUNTS[word] == number for word in _COUNT.findall(text))


def _without_commas(digits: str) -> str:
    return digits.replace(",", "").replace("，", "")


def _korean(match: re.Match[str]) -> Decimal | None:
    said, before = match["korean"], match.string[max(0, match.start() - 1) : match.start()]
    has_currency = _HAS_CURRENCY.match(match.string, match.end()) is not None
    if not said[0].isdigit():
        in_word = "가" <= before <= "힣"
        # 만 alone means "only", and in 금액이백만원 the 이 may be a particle.
        if ((len(said) == 1 or in_word) and not has_currency) or (in_word and said[0] in "이만"):
            return None
    total = group = Decimal(0)
    digits, last_unit = None, 0
    for part in _KOREAN_PART.findall(_without_commas(said)):
        if part not in _KOREAN_UNITS:
            digits = _KOREAN_DIGITS.get(part) or Decimal(part)
        elif (unit := _KOREAN_UNITS[part]) < 10**4:
            group, digits = group + (1 if digits is None else digits) * unit, None
        else:
            total += ((group or 1) if digits is None else group + digits) * unit
            group, digits, last_unit = Decimal(0), None, unit
    rest = group + (digits or 0)
    if rest and last_unit >= 10**8 and rest < 10**4:
        if not has_currency:  # 1억 2천 is 1억 2천만
            return total + rest * (last_unit // 10**4)
        if group:  # 1억 2천원 is said for both
            return None
    if digits and not group and rest < 10 and last_unit == 10**4 and not has_currency:
        return None  # 3만5 is said for 35,000
    return total + rest


def _english(said: str) -> Decimal:
    total = group = Decimal(0)
    for part in re.findall(r"[\d.]+|[a-z]+", _without_commas(said.lower())):
        if part == "half":
            group = Decimal("0.5")
        elif part == "hundred":
            group = (group or Decimal(1)) * 100
        elif part in _ENGLISH_UNITS:
            total, group = total + (group or 1) * _ENGLISH_UNITS[part], Decimal(0)
        elif part not in ("and", "a"):
            group += _ENGLISH_WORDS.get(part) or Decimal(part)
    return total + group
