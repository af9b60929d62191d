"""Whole values: what a field of some meaning holds, and what a column's cells look like."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from mapae.privacy.detectors.birth_dates import DATE, PART_OF_A_DATE
from mapae.privacy.detectors.credentials import GENERATED
from mapae.privacy.detectors.name_shapes import NAME_FIELDS, is_likely, is_name
from mapae.privacy.detectors.numeric_ids import find_numbers
from mapae.privacy.glossary import (
    ACCOUNT_ID,
    ACCOUNT_PART,
    AMOUNT,
    ANY_NAME,
    CARD_PART,
    EXPIRY,
    GLOSSARY,
    PARTY,
    ROLE,
    SOME_NAME,
    TOKEN,
)
from mapae.privacy.spans import KINDS, regex

SAMPLE = 40
"""Cells of a column that are read to tell what it holds."""
CARD_EXPIRY, CODE = "card expiry", "code"
"""Meanings that only the fields around give: a secret of four digits, and one with no spaces."""

FIGURE = regex(r"[-+]?(?:0|[1-9][0-9]*+(?:,[0-9]{3})*+)(?:\.[0-9]++)?")
_PLACEHOLDER = regex(r"\[([A-Z]+)_[a-z0-9]{3,8}\]")
_NO_SECRET = (
    r"(?![\W_xX]*$|(?i:y|n|yes|no|true|false|null|none|n/a|ok)$|.*\[[A-Z_]+_[a-z0-9]+\]|.*\0|\$\{|"
    r".*(?i:must |required|invalid|incorrect|expired))"
)
_WITH_COMMAS = r"[0-9]{1,3}(?:,[0-9]{3}){2,}(?<!000)"
"""As a spreadsheet may show any number."""
_IBAN = r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}"


def _digits(least: int, most: int) -> str:
    return rf"[0-9]{{{least},{most}}}|[+(]?(?:[0-9][ ().-]{{0,3}}+){{{least},{most}}}+"


_SHAPES = {
    field: [(kind, regex(shape)) for kind, shape in shapes.items()]
    for field, shapes in {
        "RRN": {
            "RRN": r"[0-9]{6}[ ./-]{0,3}+[0-49][0-9]{6}|[1-4][0-9]{6}|[0-9]{6}(?:-?[1-4])?|"
            "[0-9]{11,12}",
            "FRN": r"[0-9]{6}[ ./-]{0,3}+[5-8][0-9]{6}|[5-8][0-9]{6}",
            "HIDDEN": r"[A-Za-z0-9+/]{22,}={0,2}",  # encrypted or hashed
        },
        "PHONE": {
            "PHONE": r"0[0-9]{1,2}-[0-9]{3,4}-[0-9]{4}|"
            rf"(?!1[568][0-9]{{2}}-?[0-9]{{4}}$|(?=[12].{{7}}){DATE}$)"
            rf"(?:{_digits(7, 15)}|[0-9]{{4}})"
        },
        "CARD": {"CARD": _digits(13, 19)},
        CARD_PART: {"CARD": rf"[0-9]{{4}}|{_digits(13, 19)}"},
        CARD_EXPIRY: {"SECRET": r"[0-9]{2,6}|[0-9]{2,4} ?[/.-] ?[0-9]{2,4}"},
        "ACCOUNT": {"ACCOUNT": rf"{_digits(7, 24)}|{_IBAN}|{_WITH_COMMAS}"},
        ACCOUNT_PART: {"ACCOUNT": _digits(4, 24)},
        ACCOUNT_ID: {"ACCOUNT": rf"{_digits(9, 16)}|{_IBAN}"},
        "PASSPORT": {"PASSPORT": r"(?=(?:.*[0-9]){3})[A-Za-z0-9]{6,12}"},
        "LICENSE": {"LICENSE": rf"{_digits(10, 12)}|[가-힣]{{2}}[ -]?[0-9][0-9 -]{{9,12}}"},
        "EMAIL": {"EMAIL": r"[^\s@\0]{1,64}@[^\s@\0]{1,255}"},
        "ADDRESS": {
            "ADDRESS": r"(?=[^@/:\0\n\[]{3,200}$)"
            r"(?:(?=.*\d)(?=.*[가-힣]|.*[A-Za-z]{2},? |\d{1,4}-\d{3,4}$)|.*(?:아파트|빌라|맨션|"
            r"주택)).*"
        },
        "BIRTH": {
            "BIRTH": rf"{DATE}(?:[T ][0-9:.+Z-]+|\.|생)?|(?:19|20)[0-9]{{2}}년?|{PART_OF_A_DATE}|"
            r"[0-9]{5,8}(?:\.[0-9]+)?|[01][0-9][-/.]?[0-3][0-9]|-?[0-9]{9,14}"
        },
        "PLATE": {
            "PLATE": r"(?:[가-힣]{2} ?)?[0-9]{2,3} ?[가-힣] ?[0-9]{4}|(?=.*\d)[A-Z0-9 -]{5,17}"
        },
        "SECRET": {"SECRET": rf"(?!(?=.* ).*[가-힣][다요음]\W{{0,3}}$){_NO_SECRET}(?s:.{{2,}})"},
        "HIDDEN": {"HIDDEN": r"(?=.*[0-9]{4})[A-Za-z0-9 -]{4,40}"},
        CODE: {"SECRET": rf"{_NO_SECRET}(?=.*[0-9])[!-~]{{3,}}"},
        TOKEN: {"SECRET": rf"{_NO_SECRET}(?:(?:Bearer|Basic) )?{GENERATED}(?:; [!-~]+)*"},
    }.items()
}
PERSONAL = frozenset((*_SHAPES, *NAME_FIELDS))
"""The meanings under which a whole value may be personal."""
_OPEN = ("", ROLE, PARTY, ANY_NAME, SOME_NAME)
_OF_A_PERSON = frozenset((*KINDS, CARD_PART, ACCOUNT_PART)) - {"ADDRESS", "SECRET"}


def kind_of(value: str, field: str) -> str:
    """The kind of a value that fills a field of this meaning, if it is personal."""
    for kind, shape in _SHAPES.get(field, ()):
        if shape.fullmatch(value):
            return kind
    return "NAME" if is_name(value, field) else ""


def by_kind(values: Collection[str], field: str) -> Iterator[tuple[str, list[str]]]:
    """As `kind_of`, for a whole column."""
    for kind, shape in _SHAPES.get(field, ()):
        yield kind, (fitting := list(filter(shape.fullmatch, values)))
        if len(fitting) == len(values):
            break
    if field in NAME_FIELDS:
        yield "NAME", [value for value in values if is_name(value, field)]


def judged(fields: Sequence[str], columns: Sequence[Sequence[object]]) -> list[str]:
    """The meaning of each column: its heading's, or what its cells look like if that is open."""
    seen = [
        _looks(column, field) if field in _OPEN else field
        for field, column in zip(fields, columns, strict=True)
    ]
    return [beside(field, seen) for field in seen]


def beside(field: str, others: Collection[str]) -> str:
    """What a field means in a record with these others."""
    if field == EXPIRY and ("CARD" in others or CARD_PART in others):
        return CARD_EXPIRY
    return ROLE if field == ANY_NAME and not _OF_A_PERSON.isdisjoint(others) else field


def _looks(column: Sequence[object], field: str) -> str:
    sample = column[:: len(column) // SAMPLE + 1]
    cells = [str(cell) for cell in sample if type(cell) in (str, int) and cell != ""]
    if len(cells) < 2:
        return field
    if all(map(FIGURE.fullmatch, cells)) and not all(9 < len(cell) < 17 for cell in cells):
        return field if any(re.fullmatch(r"\d{13,14}", cell) for cell in cells) else AMOUNT
    kind, count = Counter(map(_look, cells)).most_common(1)[0]
    if kind == "NAME":
        is_sure = count >= 0.8 * len(cells) and len(set(cells)) > 2
        return "NAME" if is_sure else ROLE if count > 1 and count >= len(cells) / 2 else field
    return kind if kind and count > len(cells) / 2 else field


def _look(cell: str) -> str:
    if masked := _PLACEHOLDER.fullmatch(cell):
        return masked[1] if masked[1] in ("NAME", "RRN", "PHONE", "ACCOUNT") else ""
    if len(cell) < 5:
        return "NAME" if is_likely(cell) else ""
    found = next(find_numbers(cell, "", {}, GLOSSARY), None) if len(cell) < 24 else None
    return (
        found.kind.replace("FRN", "RRN") if found and found.end - found.start == len(cell) else ""
    )
