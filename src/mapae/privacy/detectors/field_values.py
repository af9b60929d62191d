"""Classifies whole values, using the meaning of their field or the other cells in their column."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from mapae.privacy.detectors.birth_dates import DATE, PARTIAL_DATE
from mapae.privacy.detectors.credentials import GENERATED_SECRET
from mapae.privacy.detectors.name_shapes import NAME_MEANINGS, is_name, is_name_shaped
from mapae.privacy.detectors.numeric_ids import find_numbers
from mapae.privacy.glossary import (
    ACCOUNT_ID,
    ACCOUNT_PART,
    AMOUNT,
    BARE_NAME,
    CARD_PART,
    ENDPOINT,
    EXPIRY,
    GLOSSARY,
    ROLE,
    TOKEN,
    UNKNOWN_NAME,
)
from mapae.privacy.spans import KINDS, lazy_regex

SAMPLE_SIZE = 40
"""The number of cells that are sampled to infer what a column contains."""
CARD_EXPIRY, CODE = "card expiry", "code"
"""Meanings inferred from context: a card's expiry date, and a secret that has no spaces."""

PLAIN_NUMBER = lazy_regex(r"[-+]?(?:0|[1-9][0-9]*+(?:,[0-9]{3})*+)(?:\.[0-9]++)?")
_PLACEHOLDER = lazy_regex(r"\[([A-Z]+)_[a-z0-9]{3,8}\]")
_NOT_A_SECRET = (
    r"(?![\W_xX]*$|(?i:y|n|yes|no|true|false|null|none|n/a|ok)$|.*\[[A-Z_]+_[a-z0-9]+\]|.*\0|\$\{|"
    r".*(?i:must |required|invalid|incorrect|expired))"
)
_WITH_COMMAS = r"[0-9]{1,3}(?:,[0-9]{3}){2,}(?<!000)"
"""An account number that a spreadsheet has formatted with thousands separators."""
_IBAN = r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}"


def _digits_pattern(min_digits: int, max_digits: int) -> str:
    count = f"{{{min_digits},{max_digits}}}"
    return rf"[0-9]{count}|[+(]?(?:[0-9][ ().-]{{0,3}}+){count}+"


_SHAPES = {
    field: [(kind, lazy_regex(shape)) for kind, shape in shapes.items()]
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
            rf"(?:{_digits_pattern(7, 15)}|[0-9]{{4}})"
        },
        "CARD": {"CARD": _digits_pattern(13, 19)},
        CARD_PART: {"CARD": rf"[0-9]{{4}}|{_digits_pattern(13, 19)}"},
        CARD_EXPIRY: {"SECRET": r"[0-9]{2,6}|[0-9]{2,4} ?[/.-] ?[0-9]{2,4}"},
        "ACCOUNT": {"ACCOUNT": rf"{_digits_pattern(7, 24)}|{_IBAN}|{_WITH_COMMAS}"},
        ACCOUNT_PART: {"ACCOUNT": _digits_pattern(4, 24)},
        ACCOUNT_ID: {"ACCOUNT": rf"{_digits_pattern(9, 16)}|{_IBAN}"},
        "PASSPORT": {"PASSPORT": r"(?=(?:.*[0-9]){3})[A-Za-z0-9]{6,12}"},
        "LICENSE": {"LICENSE": rf"{_digits_pattern(10, 12)}|[가-힣]{{2}}[ -]?[0-9][0-9 -]{{9,12}}"},
        "EMAIL": {"EMAIL": r"[^\s@\0]{1,64}@[^\s@\0]{1,255}"},
        "ADDRESS": {
            "ADDRESS": r"(?=[^@/:\0\n\[]{3,200}$)"
            r"(?:(?=.*\d)(?=.*[가-힣]|.*[A-Za-z]{2},? |\d{1,4}-\d{3,4}$)|.*(?:아파트|빌라|맨션|"
            r"주택)).*"
        },
        "BIRTH": {
            "BIRTH": rf"{DATE}(?:[T ][0-9:.+Z-]+|\.|생)?|(?:19|20)[0-9]{{2}}년?|{PARTIAL_DATE}|"
            r"[0-9]{5,8}(?:\.[0-9]+)?|[01][0-9][-/.]?[0-3][0-9]|-?[0-9]{9,14}"
        },
        "PLATE": {
            "PLATE": r"(?:[가-힣]{2} ?)?[0-9]{2,3} ?[가-힣] ?[0-9]{4}|(?=.*\d)[A-Z0-9 -]{5,17}"
        },
        "SECRET": {"SECRET": rf"(?!(?=.* ).*[가-힣][다요음]\W{{0,3}}$){_NOT_A_SECRET}(?s:.{{2,}})"},
        "HIDDEN": {"HIDDEN": r"(?=.*[0-9]{4})[A-Za-z0-9 -]{4,40}"},
        CODE: {"SECRET": rf"{_NOT_A_SECRET}(?=.*[0-9])[!-~]{{3,}}"},
        TOKEN: {"SECRET": rf"{_NOT_A_SECRET}(?:(?:Bearer|Basic) )?{GENERATED_SECRET}(?:; [!-~]+)*"},
    }.items()
}
"""For each field meaning, the kinds that its value can have and the pattern of each."""
PERSONAL_MEANINGS = frozenset((*_SHAPES, *NAME_MEANINGS))
"""The field meanings under which a whole value can be personal data."""
_AMBIGUOUS_MEANINGS = ("", ROLE, ENDPOINT, BARE_NAME, UNKNOWN_NAME)
_PERSON_MEANINGS = frozenset((*KINDS, CARD_PART, ACCOUNT_PART)) - {"ADDRESS", "SECRET"}


def kind_of(value: str, field: str) -> str:
    """Return the kind of a field's whole value, or "" if it is not personal data."""
    for kind, shape in _SHAPES.get(field, ()):
        if shape.fullmatch(value):
            return kind
    return "NAME" if is_name(value, field) else ""


def group_by_kind(values: Collection[str], field: str) -> Iterator[tuple[str, list[str]]]:
    """Classify a whole column as `kind_of` would, and yield each kind with its values."""
    for kind, shape in _SHAPES.get(field, ()):
        yield kind, (matching := list(filter(shape.fullmatch, values)))
        if len(matching) == len(values):
            break
    if field in NAME_MEANINGS:
        yield "NAME", [value for value in values if is_name(value, field)]


def infer_column_meanings(fields: Sequence[str], columns: Sequence[Sequence[object]]) -> list[str]:
    """Return each column's meaning.

    It is inferred from the cells where the heading does not tell.
    """
    meanings = [
        _infer_meaning(column, field) if field in _AMBIGUOUS_MEANINGS else field
        for field, column in zip(fields, columns, strict=True)
    ]
    return [refine_meaning(field, meanings) for field in meanings]


def refine_meaning(field: str, others: Collection[str]) -> str:
    """Refine a field's meaning using the meanings of the other fields in its record."""
    if field == EXPIRY and ("CARD" in others or CARD_PART in others):
        return CARD_EXPIRY
    return ROLE if field == BARE_NAME and not _PERSON_MEANINGS.isdisjoint(others) else field


def _infer_meaning(column: Sequence[object], field: str) -> str:
    """Infer a column's meaning from a sample of its cells. Return `field` if they do not tell."""
    sample = column[:: len(column) // SAMPLE_SIZE + 1]
    cells = [str(cell) for cell in sample if type(cell) in (str, int) and cell != ""]
    if len(cells) < 2:
        return field
    if all(map(PLAIN_NUMBER.fullmatch, cells)) and not all(9 < len(cell) < 17 for cell in cells):
        return field if any(re.fullmatch(r"\d{13,14}", cell) for cell in cells) else AMOUNT
    kind, count = Counter(map(_guess_kind, cells)).most_common(1)[0]
    if kind == "NAME":
        is_sure = count >= 0.8 * len(cells) and len(set(cells)) > 2
        return "NAME" if is_sure else ROLE if count > 1 and count >= len(cells) / 2 else field
    return kind if kind and count > len(cells) / 2 else field


def _guess_kind(cell: str) -> str:
    """Return the kind that a cell appears to have without any context, or ""."""
    if masked := _PLACEHOLDER.fullmatch(cell):
        return masked[1] if masked[1] in ("NAME", "RRN", "PHONE", "ACCOUNT") else ""
    if len(cell) < 5:
        return "NAME" if is_name_shaped(cell) else ""
    found = next(find_numbers(cell, "", {}, GLOSSARY), None) if len(cell) < 24 else None
    return (
        found.kind.replace("FRN", "RRN") if found and found.end - found.start == len(cell) else ""
    )
