"""Restores leading zeros that an XLSX file keeps only as a number format, such as 000-0000-0000.

Calamine does not report formats, so the sheet is read again if the workbook has such a format.
"""

import re
import zipfile
from typing import Any

from lxml import etree

from mapae.knowledge.readers.base import parse_part, related_parts

_PADDING = re.compile(r"0[0-]*0")
_DECORATION = re.compile(r'\[[^\]]*\]|[\\"]|_.|;.*')
_ADDRESS = re.compile(r"([A-Z]+)(\d+)")


def apply_zero_padding(archive: zipfile.ZipFile, sheet: str, rows: list[list[Any]]) -> None:
    """Replace each number that has such a format with the text that Excel shows."""
    if not (formats := _padded_styles(archive)):
        return
    book = "xl/workbook.xml"
    [entry] = [e for e in parse_part(archive, book).iter("{*}sheet") if e.get("name") == sheet]
    [link] = [str(value) for name, value in entry.items() if str(name).endswith("}id")]
    with archive.open(related_parts(archive, book)[link]) as part:
        for _, element in etree.iterparse(part, tag="{*}row", resolve_entities=False):
            for cell in element:
                pattern = formats.get(cell.get("s", ""))
                if pattern and (address := _ADDRESS.fullmatch(cell.get("r", ""))):
                    _pad(rows, int(address[2]) - 1, _column_index(address[1]), pattern)
            element.clear()


def _padded_styles(archive: zipfile.ZipFile) -> dict[str, str]:
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = parse_part(archive, "xl/styles.xml")
    codes = {
        entry.get("numFmtId"): _DECORATION.sub("", entry.get("formatCode", ""))
        for entry in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    return {
        str(number): code
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if _PADDING.fullmatch(code := codes.get(style.get("numFmtId"), ""))
    }


def _column_index(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**n for n, letter in enumerate(reversed(letters))) - 1


def _pad(rows: list[list[Any]], row: int, column: int, pattern: str) -> None:
    value = rows[row][column] if row < len(rows) and column < len(rows[row]) else None
    if isinstance(value, int | float) and value >= 0 and value == int(value):
        digits = list(str(int(value)).zfill(pattern.count("0")))
        shown = [digits.pop() if sign == "0" else sign for sign in reversed(pattern)]
        rows[row][column] = "".join(digits + shown[::-1])
