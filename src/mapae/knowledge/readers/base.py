"""Result types, size limits and table rendering shared by the document readers."""

import posixpath
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

MAX_BYTES = 200_000_000
MAX_NODES = 3_000_000
"""The most tags and attributes in one document. A thousand pages have about a million."""
MAX_SPAN = 100
MAX_SPANNED_COLUMNS = 200
"""Spans are ignored to the right of this column, so that a row costs no more than its cells."""
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


class UnreadableFile(Exception):
    """A file cannot be read. The message is a clause, such as "it is encrypted"."""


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
            row[column] = text
            for spanned in range(column, min(column + max(cell.columns, 1), MAX_SPANNED_COLUMNS)):
                until = number + min(cell.rows, MAX_SPAN)
                above[spanned] = (row.setdefault(spanned, ""), until)
        if filled:
            yield Line(f"| {' | '.join(row.get(n, '') for n in range(max(row) + 1))} |")


def check_size(size: int, verb: str = "unpacks to", limit: int = 0) -> None:
    if size > (limit := limit or MAX_BYTES):
        raise UnreadableFile(f"it {verb} more than {limit // 1_000_000:,} MB")


def check_nodes(markup: Iterable[bytes], limit: int = 0) -> None:
    """Refuse XML or HTML whose tree would be too large, without building it."""
    nodes, limit = 0, limit or MAX_NODES
    for block in markup:
        nodes += block.count(b"<") - block.count(b"</") + block.count(b'="') + block.count(b"='")
        if nodes > limit:
            raise UnreadableFile(f"it has more than {limit:,} tags and attributes")


def open_zip(data: bytes, limit: int = 0) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(BytesIO(data))
    check_size(sum(member.file_size for member in archive.infolist()), limit=limit)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise UnreadableFile("it is encrypted")
    return archive


def open_document(data: bytes) -> zipfile.ZipFile:
    """Open a ZIP file whose XML parts will be parsed into trees."""
    archive = open_zip(data)
    check_nodes(_xml_blocks(archive))
    return archive


def _xml_blocks(archive: zipfile.ZipFile) -> Iterator[bytes]:
    for member in archive.infolist():
        with archive.open(member) as part:
            if part.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] in (b"<", b""):
                while block := part.read(1 << 20):
                    yield block


def parse_part(archive: zipfile.ZipFile, name: str) -> "Element":
    from lxml import etree

    return etree.fromstring(archive.read(name), etree.XMLParser(resolve_entities=False))


def related_parts(archive: zipfile.ZipFile, name: str) -> dict[str, str]:
    """Return the paths of the parts that an Office part links to, by the links' ids."""
    folder, file = posixpath.split(name)
    try:
        links = parse_part(archive, f"{folder}/_rels/{file}.rels")
    except KeyError:
        return {}
    return {
        link.get("Id", ""): posixpath.normpath(target).lstrip("/")
        for link in links.iter("{*}Relationship")
        if link.get("TargetMode") != "External"
        for target in [posixpath.join(folder, link.get("Target", ""))]
    }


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
