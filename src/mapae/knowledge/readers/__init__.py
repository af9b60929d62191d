"""Extracts a file's text as lines. Each format has a module, which is imported on first use."""

import re
import unicodedata
from pathlib import Path
from pkgutil import resolve_name

from mapae.knowledge.readers.base import DocumentText, UnreadableFile, check_size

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
}

_INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\xad\u200b\u2060\ufeff\ufffe\ud800-\udfff]"
)


def check(name: str, size: int) -> None:
    """Raise `UnreadableFile` if the file's extension or size is not supported."""
    if not name.lower().endswith(tuple(READERS)):
        raise UnreadableFile(f"its format is none of {', '.join(READERS)}")
    check_size(size, "is")


def read(file: Path) -> DocumentText:
    """Return the file's normalized text, or raise `UnreadableFile` with the reason."""
    try:
        check(file.name, file.stat().st_size)
        if not (data := file.read_bytes()):
            raise UnreadableFile("it is empty")
    except OSError as error:
        raise UnreadableFile(f"it cannot be opened ({error.strerror})") from None
    reader = resolve_name(f"{__name__}.{READERS[file.suffix.lower()]}")
    try:
        text: DocumentText = reader(data)
    except UnreadableFile:
        raise
    except Exception as error:  # each library raises its own errors for a damaged file
        cause = " ".join(str(error).split())[:120].rstrip(".") or type(error).__name__
        raise UnreadableFile(f"it is broken, or locked by DRM ({cause})") from None
    lines = [line._replace(text=_normalize(line.text)) for line in text.lines]
    if not any(line.text for line in lines):
        raise UnreadableFile("it holds no text")
    return text._replace(lines=lines, title=_normalize(text.title))


def _normalize(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
