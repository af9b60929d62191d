"""The field rule `range`: an amount's size without its digits."""

from decimal import Decimal

from mapae.privacy.lazy import regex
from mapae.values import Json, to_text

_AMOUNT = regex(r"[₩$]? ?(-?\d[\d,]{0,40}(?:\.\d{1,20})?) ?(?:원|won|KRW)?")
_RANGE = regex(r"0|-?\d+[만억조]?~-?\d+[만억조]?")


def as_range(value: Json) -> str:
    """1,500,000 is 100만~500만. Nothing for what is no amount."""
    text = to_text(value).strip()
    if _RANGE.fullmatch(text):
        return text
    if type(value) not in (int, float):
        if not (match := _AMOUNT.fullmatch(text)):
            return ""
        text = match[1].replace(",", "")
    amount = Decimal(text)
    power = 10 ** max(amount.adjusted(), 0)
    low, high = (power, 5 * power) if abs(amount) < 5 * power else (5 * power, 10 * power)
    if abs(amount) < 10_000:
        low, high = 0, 10_000
    if amount < 0:
        low, high = -high, -low
    return f"{_in_korean(low)}~{_in_korean(high)}"


def _in_korean(amount: int) -> str:
    for unit, size in (("조", 10**12), ("억", 10**8), ("만", 10**4)):
        if abs(amount) >= size:
            return f"{amount // size}{unit}"
    return str(amount)
