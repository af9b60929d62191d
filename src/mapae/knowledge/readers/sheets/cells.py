"""Gives a column one type, reading numbers and dates as people type them."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

Value = str | int | Decimal | bool | date | datetime | None

MAX_DIGITS = 15
"""Excel's precision. A longer run of digits is an identifier, such as a card number."""

_NUMBER = re.compile(
    r"(?P<sign>[-+−△▲]?) ?(?P<before>[₩\\$€£¥]|KRW|USD)? ?(?P<inner>[-−]?)"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)(?:\.\d+)?|\.\d+)"
    r" ?(?P<scale>천|만|백만|천만|억)? ?(?P<after>원|KRW|USD|%|건|개|명)?",
    re.ASCII,
)
_SCALES = {"천": 10**3, "만": 10**4, "백만": 10**6, "천만": 10**7, "억": 10**8}
_UNITS = {"₩": "원", "\\": "원", "KRW": "원", "USD": "$"}  # CP949 stores ₩ as a backslash
_WHOLE_NUMBER = re.compile(r"(-?(?:[1-9]\d{0,14}|[1-9]\d{0,2}(?:,\d{3})+))(원?)", re.ASCII)
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]([-]\d\d?|\+?0?\d)", re.ASCII)
_AMBIGUOUS = re.compile(r"\d\d?[-./]\d\d?[-./]\d{4}|-?[\d. ]*\d,\d+|\d\.\d+[eE]\+\d+")
"""01/02/2026, a decimal comma, or a long number whose digits Excel has dropped."""
_DATE = re.compile(
    r"((?:19|20)\d\d) ?[-./년] ?(\d\d?) ?[-./월] ?(\d\d?) ?[.일]?(?: ?\([월화수목금토일]\))?"
    r"(?:[ T](오전|오후)? ?(\d\d?):(\d\d)(?::(\d\d))? ?(AM|PM)?)?"
)
_MISSING = re.compile(r"[-–—]|n/?a|null|nan|#(n/a|ref!|value!|div/0!|name\?|num!|null!)", re.I)
_TEXT_FORMULA = re.compile(r'="([^"]*)"|\'(\d[\d-]*)')
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u2060\ufeff"))


class TypedColumn(NamedTuple):
    values: list[Value]
    problem: str = ""
    """Why sums over this column need care."""


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        visible = cell if cell.isprintable() else cell.translate(_INVISIBLE)
        text = unicodedata.normalize("NFC", visible).strip()
        forced = _TEXT_FORMULA.fullmatch(text) if text.startswith(("=", "'")) else None
        return forced[1] or forced[2] or "" if forced else text
    if isinstance(cell, float):
        cell = _from_float(cell)
    return "" if cell is None else f"{cell:f}" if isinstance(cell, Decimal) else str(cell)


def parse(cell: Any) -> Value:
    """Return the number, date or boolean that a cell stands for, or else its text."""
    return _parse_with_unit(cell)[0]


def type_column(cells: Sequence[Any]) -> TypedColumn:
    """Return numbers, dates or booleans if every filled cell is one, and otherwise text."""
    distinct = dict.fromkeys(cells)
    parsed: dict[Any, Value] = {}
    units: set[str] = set()
    texts = 0
    for cell in distinct:
        parsed[cell], unit = _parse_with_unit(cell)
        units.add(unit)
        texts += isinstance(parsed[cell], str)
        if texts > 20 and texts * 2 > len(parsed):
            break  # plainly a column of text
    kinds, problem = set(map(type, parsed.values())) - {type(None)}, ""
    if len(units - {""}) > 1:
        problem = f"is text, because it mixes the units {', '.join(sorted(units - {''}))}"
    elif kinds == {int, Decimal}:
        parsed = {cell: Decimal(v) if isinstance(v, int) else v for cell, v in parsed.items()}
    elif kinds == {date, datetime}:
        parsed = {cell: _as_datetime(value) for cell, value in parsed.items()}
    elif unclear := next((v for v in parsed.values() if _is_ambiguous(v)), None):
        problem = f"is text, because {unclear!r} can be read in more than one way"
    elif str in kinds and kinds & {int, Decimal} and texts * 2 <= len(parsed):
        odd = next(value for value in parsed.values() if isinstance(value, str))
        problem = "" if odd.isdigit() else f"is text, because {odd[:40]!r} is not a number"
    if problem or not kinds or str in kinds or _is_mixed(kinds):
        parsed = {cell: as_text(cell) or None for cell in distinct}
    elif any(str(cell)[:1] == "#" for cell in _empty(parsed)):
        problem = "has cells with errors, such as #N/A, which were left empty"
    return TypedColumn(list(map(parsed.__getitem__, cells)), problem)


def _is_ambiguous(value: Value) -> bool:
    return isinstance(value, str) and len(value) < 30 and bool(_AMBIGUOUS.fullmatch(value))


def _is_mixed(kinds: set[type]) -> bool:
    return len(kinds) > 1 and kinds not in ({int, Decimal}, {date, datetime})


def _empty(parsed: dict[Any, Value]) -> list[Any]:
    return [cell for cell, value in parsed.items() if value is None]


def _parse_with_unit(cell: Any) -> tuple[Value, str]:
    if isinstance(cell, float):
        return _from_float(cell), ""
    if isinstance(cell, int | date):
        return cell, ""
    if isinstance(cell, str) and (whole := _WHOLE_NUMBER.fullmatch(cell)):
        return int(whole[1].replace(",", "")), whole[2]
    text = as_text(cell)
    plain = unicodedata.normalize("NFKC", text)
    if not plain or _MISSING.fullmatch(plain):
        return None, ""
    in_brackets = plain[0] == "(" and plain[-1] == ")"  # how accountants write a negative
    if number := _NUMBER.fullmatch(plain[1:-1] if in_brackets else plain):
        return _number(number, in_brackets) or (text, "")
    if _EXPONENT.fullmatch(plain):
        return _from_float(float(plain)), ""
    if day := _DATE.fullmatch(plain):
        return _date(day) or text, ""
    return {"true": True, "false": False}.get(plain.lower(), text), ""


def _number(match: re.Match[str], is_negative: bool) -> tuple[Value, str] | None:
    digits, unit = match["digits"], match["before"] or match["after"] or ""
    is_bare = digits.isdigit() and not unit
    is_phone = match["sign"] == "+" and len(digits) > 9
    would_round = len(digits.replace(",", "")) > 20  # Decimal keeps 28 digits, and 억 adds 8
    if would_round or (is_bare and (len(digits) > MAX_DIGITS or is_phone)):
        return None
    value = Decimal(digits.replace(",", "")) * _SCALES.get(match["scale"], 1)
    # ▲ marks a loss in accounts and a rise in market reports, so it is not guessed.
    if match["sign"] == "▲":
        return None
    if is_negative or match["inner"] or match["sign"] not in ("", "+"):
        value = -value
    if unit == "%":
        value /= 100
    return int(value) if value == int(value) else value.normalize(), _UNITS.get(unit, unit)


def _date(match: re.Match[str]) -> date | None:
    year, month, day, hour, minute, second = (int(match[n] or 0) for n in (1, 2, 3, 5, 6, 7))
    if half := match[4] or match[8]:
        hour = hour % 12 + 12 * (half in ("오후", "PM"))
    try:
        moment = datetime.combine(date(year, month, day), time(hour, minute, second))
    except ValueError:
        return None
    return moment if hour or minute or second else moment.date()


def _as_datetime(value: Value) -> Value:
    return datetime.combine(value, time()) if type(value) is date else value


def _from_float(number: float) -> int | Decimal:
    """Round to the digits that Excel shows, so that 0.1 + 0.2 is 0.3."""
    return int(number) if number.is_integer() else Decimal(f"{number:.{MAX_DIGITS}g}")
