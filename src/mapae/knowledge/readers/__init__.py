"""A file's text, line by line. One module per format, imported when a file needs it."""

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
    """Refuse what can be refused without opening the file."""
    if not name.lower().endswith(tuple(READERS)):
        raise UnreadableFile(f"its format is none of {', '.join(READERS)}")
    check_size(size, "is")


def read(file: Path) -> DocumentText:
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
    except Exception as error:  # each library has its own ways to fail on a damaged file
        cause = " ".join(str(error).split())[:120].rstrip(".") or type(error).__name__
        raise UnreadableFile(f"it is broken, or locked by DRM ({cause})") from None
    lines = [line._replace(text=_tidy(line.text)) for line in text.lines]
    if not any(line.text for line in lines):
        raise UnreadableFile("it holds no text")
    return text._replace(lines=lines, title=_tidy(text.title))


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
