"""Extracts a file's text as lines. Each format has a module, which is imported on first use."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mapae.knowledge.readers.base import COMPOUND_FILE, DocumentText, UnreadableFile, check_size

if TYPE_CHECKING:
    from mapae.knowledge.readers.sheets.layout import Sheet

SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".csv", ".tsv")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
READERS = {
    ".md": "plain_text:read_markdown",
    ".markdown": "plain_text:read_markdown",
    ".txt": "plain_text:read_text",
    ".html": "html:read",
    ".htm": "html:read",
    ".pdf": "pdf:read",
    ".docx": "word:read",
    ".hwpx": "hwp:read",
    ".hwp": "hwp:read",
    ".pptx": "slides:read",
    **dict.fromkeys(SHEET_SUFFIXES, "sheets:read"),
}
MAX_CHARACTERS = 20_000_000
"""The most text that a file may expand to, if that is more than the file's own size."""

_LIBXML_NO_MEMORY = 2
_INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\xad\u200b\u2060\ufeff\ufffe\ud800-\udfff]"
)


def check(name: str, size: int) -> None:
    """Raise `UnreadableFile` if the file's extension or size is not supported."""
    if not name.lower().endswith(tuple(READERS)):
        raise UnreadableFile(f"its format is none of {', '.join(READERS)}")
    check_size(size, "is")


def load(file: Path) -> bytes:
    """Return the content of a supported file."""
    try:
        check(file.name, file.stat().st_size)
        return file.read_bytes()
    except OSError as error:
        raise UnreadableFile(f"it cannot be opened ({error.strerror})") from None


def read_text(name: str, data: bytes) -> DocumentText:
    """Return the file's normalized text, or raise `UnreadableFile` with the reason."""
    check(name, len(data))
    reader = resolve_name(f"{__name__}.{READERS[name[name.rindex('.') :].lower()]}")
    with _refusing_damage(name, data):
        text: DocumentText = reader(data)
    if sum(len(line.text) for line in text.lines) > max(MAX_CHARACTERS, 2 * len(data)):
        raise UnreadableFile(f"it expands to more than {MAX_CHARACTERS:,} characters")
    lines = [line._replace(text=_normalize(line.text)) for line in text.lines]
    if not any(line.text for line in lines):
        raise UnreadableFile("it holds no text")
    return text._replace(lines=lines, title=_normalize(text.title))


def read_tables(name: str, data: bytes) -> "list[Sheet]":
    """Return the tables in a workbook or CSV file, or raise `UnreadableFile` with the reason."""
    from mapae.knowledge.readers.sheets import read_sheets

    with _refusing_damage(name, data):
        return read_sheets(data)


def read_picture(name: str, data: bytes) -> str:
    """Return a picture as a base64 JPEG, or raise `UnreadableFile` with the reason."""
    from mapae.knowledge.readers import pictures

    with _refusing_damage(name, data):
        return pictures.read(data)


@contextmanager
def _refusing_damage(name: str, data: bytes) -> Iterator[None]:
    if not data:
        raise UnreadableFile("it is empty")
    if name.lower().endswith((".xlsx", ".xlsm")) and not data.startswith((b"PK", COMPOUND_FILE)):
        raise UnreadableFile("it is broken, or locked by DRM (it is not a workbook)")
    try:
        yield
    except (UnreadableFile, MemoryError):
        raise
    except RecursionError:
        raise UnreadableFile("it is nested too deep") from None
    except Exception as error:  # each library raises its own errors for a damaged file
        if isinstance(error, SyntaxError) and getattr(error, "code", 0) == _LIBXML_NO_MEMORY:
            raise MemoryError from None
        cause = " ".join(str(error).split())[:120].rstrip(".") or type(error).__name__
        raise UnreadableFile(f"it is broken, or locked by DRM ({cause})") from None


def _normalize(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
