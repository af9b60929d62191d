"""Tables in a text (CSV, tabs, Markdown), whose headings say what the cells under them hold."""

import re
from collections.abc import Iterator

from mapae.privacy.labels import ANY_NAME, ROLE, meaning
from mapae.privacy.spans import KINDS

_ROW = re.compile(r"^[^\n,\t|]*+[,\t|].*", re.MULTILINE)
_CELLS = {
    sign: re.compile(rf'(?:^|(?<={re.escape(sign)})) *+(?:"([^"]*)"|([^{sign}]*))')
    for sign in "\t|,"
}
_HEADING = re.compile(r'\s*+"?[\w ()*/-]{0,30}+"?\s*+')


def cells(text: str) -> Iterator[tuple[int, str, str]]:
    """Each cell under a telling heading: where it begins, its text, and the heading's meaning."""
    columns: list[str] = []
    sign, end = "", 0
    for row in _ROW.finditer(text):
        found = list(_CELLS[sign].finditer(row[0])) if columns and row.start() == end + 1 else []
        end = row.end()
        if found and len(found) == len(columns):
            for cell, column in zip(found, columns, strict=True):
                if column:
                    group = cell.lastindex or 0
                    yield row.start() + cell.start(group), cell[group].rstrip(), column
        else:
            sign = next(one for one in _CELLS if one in row[0])
            is_prose = sign == "," and ", " in row[0]
            columns = [] if is_prose else _headings(row[0].split(sign))


def _headings(words: list[str]) -> list[str]:
    if not all(map(_HEADING.fullmatch, words)) or sum(bool(w.strip()) for w in words) < 2:
        return []
    columns = [meaning(word.strip()) for word in words]
    is_of_people = any(column in KINDS and column != "ADDRESS" for column in columns)
    columns = [ROLE if column == ANY_NAME and is_of_people else column for column in columns]
    return columns if any(column in (*KINDS, ROLE) for column in columns) else []
