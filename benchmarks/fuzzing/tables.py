"""Fuzzes the parser of tables in text, and the masking that depends on it."""

import csv
import io
import re
from random import Random

from fuzzing import inflate, mutate
from mapae.privacy.text_tables import find_tables
from mapae.privacy.vault import Policy, Vault

POLICY = Policy()
PERSONAL = {
    "고객명": lambda r: r.choice("김이박최정") + r.choice(("민수", "서연", "지훈", "하은", "도윤")),
    "휴대폰": lambda r: f"010{r.randint(2000, 9999)}{r.randint(1000, 9999)}",
    "계좌번호": lambda r: f"110{r.randint(10**8, 10**9 - 1)}",
    "email": lambda r: f"user{r.randint(100, 999)}@example.com",
}
HARMLESS = {
    "잔액": lambda r: f"{r.randint(1000, 10**8):{r.choice(('', ','))}}",
    "주문번호": lambda r: f"O-{r.randint(100, 9999)}",
    "거래일자": lambda r: f"2027-{r.randint(1, 12):02}-{r.randint(1, 28):02}",
    "상태": lambda r: r.choice(("정상", "해지", "연체")),
}
BEFORE = ("", "", "조회 결과입니다.\n", "고객 목록\n\n", "\ufeff")
AFTER = ("", "", "\n이상입니다.\n", "(3 rows)\n")
FRAGMENTS = (
    *",;\t|│^\"' \n\r\x0b\u2028\ufeff\u3000-=:*`<>",
    *(" / ", "  ", '""', "\r\n", "\n\n", "---", "<tr>", "</tr>", "<td>", "</td>", "<th>", "<TR "),
    *("1,000", "고객명", "휴대폰", "잔액", "010-2345-6789"),
)


def check(random: Random) -> None:
    names = random.sample(list(PERSONAL), random.randint(1, 4))
    names += random.sample(list(HARMLESS), random.randint(1, 4))
    random.shuffle(names)
    count = random.choice((1, 2, 3, 5, 25))
    rows = [[(PERSONAL | HARMLESS)[name](random) for name in names] for _ in range(count)]
    table = random.choice((_delimited, _delimited, _ruled, _aligned, _html))(random, [names, *rows])
    text = random.choice(BEFORE) + table + random.choice(AFTER)
    text = text.replace("\n", random.choice(("\n", "\n", "\r\n")))

    masked = _check_nothing_is_lost(text)
    for row in rows:
        for name, cell in zip(names, row, strict=True):
            assert (cell in masked) == (name in HARMLESS), f"{cell} in {text!r} gave {masked!r}"
    _check_nothing_is_lost(inflate(random, mutate(random, text, FRAGMENTS)))


def _check_nothing_is_lost(text: str) -> str:
    """Check that the cells and the masked text both give back the text. Return it masked."""
    lines, tables = find_tables(text, POLICY.glossary)
    assert "".join(lines) == text, f"the lines differ from {text!r}"
    numbers = [number for table in tables for number in table.line_numbers]
    assert len(numbers) == len(set(numbers)), f"a line is in two tables: {text!r}"
    for table in tables:
        for number, cells in zip(table.line_numbers, table.rows, strict=True):
            assert len(cells) == len(table.fields), f"a row has the wrong width: {text!r}"
            assert table.layout.delimiter.join(cells) == lines[number], f"cells differ: {text!r}"
    vault = Vault(POLICY, {})
    masked = vault.mask(text)
    restored = POLICY.placeholder.sub(lambda found: vault.value_of(found[0]) or found[0], masked)
    assert _letters(restored) == _letters(text), f"{text!r} came back as {restored!r}"
    return masked


def _letters(text: str) -> str:
    """A value that is written in two ways has one placeholder, so its punctuation may change."""
    return re.sub(r"[\W_]", "", text).lower()


def _delimited(random: Random, rows: list[list[str]]) -> str:
    out, quoting = io.StringIO(), random.choice((csv.QUOTE_MINIMAL, csv.QUOTE_ALL))
    delimiter = random.choice(",,;\t|^")
    csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    return out.getvalue()


def _ruled(random: Random, rows: list[list[str]]) -> str:
    """Write a table as Markdown, MySQL or psql does."""
    edge, joint = random.choice((("|", "|"), ("|", "+"), ("", "+")))
    header, *body = (f"{edge} {' | '.join(row)} {edge}\n" for row in rows)
    rule = (joint if edge else "").join(("", joint.join(["-----"] * len(rows[0])), "\n"))
    border = rule if edge and joint == "+" else ""
    return "".join((border, header, rule, *body, border))


def _aligned(random: Random, rows: list[list[str]]) -> str:
    pad, gap = random.choice((str.ljust, str.rjust)), " " * random.randint(2, 4)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = [["-" * width for width in widths]] * random.randint(0, 1)
    return "".join(gap.join(map(pad, row, widths)) + "\n" for row in (rows[0], *rule, *rows[1:]))


def _html(random: Random, rows: list[list[str]]) -> str:
    gap, style = random.choice(("", "\n", "\n  ")), random.choice(("", ' class="c"'))
    tags = [random.choice(("th", "td")), *["td"] * (len(rows) - 1)]
    lines = (
        f"<tr>{''.join(f'{gap}<{tag}{style}>{cell}</{tag}>' for cell in row)}{gap}</tr>"
        for tag, row in zip(tags, rows, strict=True)
    )
    return f"<table>{gap}{gap.join(lines)}{gap}</table>"
