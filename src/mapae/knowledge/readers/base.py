"""Result types, size limits and table rendering shared by the document readers."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

MAX_BYTES = 200_000_000
MAX_SPAN = 100
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


class UnreadableFile(Exception):
    """A file cannot be indexed. The message is a clause, such as "it is encrypted"."""


class Line(NamedTuple):
    text: str
    level: int = 0
    """The heading level from 1, or 0 if the line is not a heading."""
    page: int | None = None


class DocumentText(NamedTuple):
    lines: list[Line]
    title: str = ""
    lost: str = ""
    """Describes the part of the file that could not be read, if any."""


class Cell(NamedTuple):
    lines: list[Line]
    rows: int = 1
    columns: int = 1


def render_table(rows: Iterable[list[Cell]]) -> Iterator[Line]:
    """Render each row as a line. A cell that spans rows is repeated, so every row is complete."""
    above: dict[int, tuple[str, int]] = {}
    for number, cells in enumerate(rows):
        row = {column: text for column, (text, until) in above.items() if number < until}
        filled = [cell for cell in cells if any(line.text.strip() for line in cell.lines)]
        if len(filled) == 1 and not row and (len(cells) == 1 or len(filled[0].lines) > 3):
            yield from filled[0].lines  # a box around ordinary text, not a real table
            continue
        column = 0
        for cell in cells:
            while column in row:
                column += 1
            text = " ".join(line.text for line in cell.lines)
            for extra in range(min(max(cell.columns, 1), MAX_SPAN)):
                row[column + extra] = "" if extra else text
                above[column + extra] = (row[column + extra], number + min(cell.rows, MAX_SPAN))
        if filled:
            yield Line(f"| {' | '.join(row.get(n, '') for n in range(max(row) + 1))} |")


def check_size(size: int, verb: str = "unpacks to") -> None:
    if size > MAX_BYTES:
        raise UnreadableFile(f"it {verb} more than {MAX_BYTES // 1_000_000} MB")


def open_zip(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(BytesIO(data))
    check_size(sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise UnreadableFile("it is encrypted")
    return archive


def check_streams(streams: Iterable[bytes | memoryview], window: int) -> None:
    """Reject compressed streams that expand past the size limit, without keeping their data."""
    total, step = 0, 16_384
    for stream in streams:
        decompressor = zlib.decompressobj(window)
        with suppress(zlib.error):  # not compressed or damaged; the reader reports damage
            for start in range(0, len(stream), step):
                total += len(decompressor.decompress(stream[start : start + step]))
                check_size(total)
                if decompressor.eof:
                    break
