"""Fuzzes the two parsers of amounts: the one for sentences, and the one for a sheet's cells."""

from decimal import Decimal
from itertools import pairwise
from random import Random

from fuzzing import inflate, mutate
from mapae.grounding.amounts import amounts, in_digits
from mapae.knowledge.readers.sheets.cells import parse

BEFORE = ("", "한도를 ", "금액: ", "O-17 주문에 ", "2027-01-04 ", "1월 4일에 ", "(", "잔액은\n")
AFTER = ("", "을 보내줘", "으로 올려", "만 환불해", ".", ")", " 이체", "입니다", "\n")
BELOW_20 = (
    "_ one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
TENS = "_ _ twenty thirty forty fifty sixty seventy eighty ninety"
FRAGMENTS = (
    *"0159０５٣²,，.-~/: \n일이삼오구십백천만억조원수몇여년월시%()△▲₩$kmKſİ",
    *("000", ",000", "9" * 29, " 원", "hundred ", " million", "half a ", " and ", "KRW", "May "),
)


def check(random: Random) -> None:
    number = _number(random)
    written = random.choice((_korean, _korean, _korean, _digits, _english))(random, number)
    before, after = random.choice(BEFORE), random.choice(AFTER)
    text = before + written + after
    found = list(amounts(text))
    assert [amount.value for amount in found] == [number], f"{text!r} gave {found}"
    assert found[0].start == len(before), f"{text!r} gave {found}"
    assert [amount.value for amount in amounts(in_digits(text))] == [number], text
    # A cell may stay text, but it never becomes another number.
    assert parse(written) in (number, written), written
    _check_cell(random, number)
    _check_damaged(inflate(random, mutate(random, text, FRAGMENTS)))


def _check_cell(random: Random, number: int) -> None:
    form, sign = random.choice(
        (("{}", 1), ("{}원", 1), ("₩{}", 1), (" {} 원 ", 1), ("-{}", -1), ("({})", -1), ("△{}", -1))
    )
    unit, scale = random.choice((("", 1), ("천", 10**3), ("만", 10**4), ("억", 10**8)))
    value = Decimal(number) / random.choice((1, 1, 10, 100))
    cell = form.format(f"{value:,f}{unit}")
    assert parse(cell) == sign * value * scale, cell
    damaged = mutate(random, cell, FRAGMENTS)
    if type(read := parse(damaged)) in (int, Decimal) and damaged.isascii():
        digits = "".join(filter(str.isdigit, damaged)).strip("0")
        assert f"{Decimal(read).copy_abs():f}".replace(".", "").strip("0") == digits, damaged


def _check_damaged(text: str) -> None:
    found = list(amounts(text))
    assert all(a.end <= b.start for a, b in pairwise(found)), f"amounts overlap: {text!r}"
    rewritten, at = in_digits(text), 0
    for amount, end in zip(found, [0, *(amount.end for amount in found)], strict=False):
        written = text[amount.start : amount.end]
        assert written and written == written.strip() and amount.value.is_finite(), repr(text)
        if not written.strip("0123456789,"):
            assert amount.value == int(written.replace(",", "")), repr(text)
        if written[0] == "0" and not written.strip("0십백천만억조 "):
            assert not amount.value or written.count("0") < len(written) - 1, repr(text)
        at = rewritten.find(text[end : amount.start], at)
        assert at >= 0, f"text between amounts was lost: {text!r}"


def _number(random: Random) -> int:
    """Return a number of up to 15 digits, most of them zero, as in the amounts that people say."""
    density = random.choice((0.1, 0.3, 1))
    rest = (
        random.randint(0, 9) * (random.random() < density) for _ in range(random.randint(0, 14))
    )
    return int("".join(map(str, (random.randint(1, 9), *rest))))


def _digits(random: Random, number: int) -> str:
    return random.choice((f"{number:,}", str(number))) + random.choice(("원", " 원"))


def _korean(random: Random, number: int) -> str:
    """Write a number as 삼만 오천원, 3만 5천원, 3만 5000원 or 3만 5,000원."""
    style, gap = random.choice(("words", "mixed", "digits", "commas")), random.choice(("", " "))
    groups = [number // 10**power % 10**4 for power in (12, 8, 4, 0)]
    if number >= 10**8 and not groups[2] and groups[3]:
        style = "digits"  # 1억 2천원 is also said for 1억 2천만원
    written = [
        _korean_group(random, group, style, unit) + unit
        for group, unit in zip(groups, ("조", "억", "만", ""), strict=True)
        if group
    ]
    if style == "words" and (number < 10 or groups[0] in (2, 4, 9, 100)):
        return _digits(random, number)  # 사원, 구원 and 구조 are ordinary words
    return gap.join(written) + random.choice(("원", " 원"))


def _korean_group(random: Random, group: int, style: str, unit: str) -> str:
    if style in ("digits", "commas"):
        return f"{group:,}" if style == "commas" else str(group)
    numerals = "_일이삼사오육칠팔구" if style == "words" else "_123456789"
    may_skip_one = style == "words" and random.random() < 0.7
    return "".join(
        ("" if digit == "1" and place and may_skip_one else numerals[int(digit)]) + place
        for digit, place in zip(f"{group:04}", ("천", "백", "십", ""), strict=True)
        if digit != "0"
    )


def _english(random: Random, number: int) -> str:
    if number >= 10**12:
        return _digits(random, number)
    words, joint = [], random.choice(("", "and"))
    for power, scale in ((9, "billion"), (6, "million"), (3, "thousand"), (0, "")):
        hundreds, rest = divmod(number // 10**power % 1000, 100)
        if hundreds:
            words += [BELOW_20.split()[hundreds], "hundred"]
        if rest and (hundreds or (words and not power)):
            words.append(joint)
        if rest >= 20:
            words.append(TENS.split()[rest // 10])
            rest %= 10
        words += [BELOW_20.split()[rest]] * bool(rest)
        words += [scale] * bool(number // 10**power % 1000)
    return " ".join(filter(None, words)) + " won"
