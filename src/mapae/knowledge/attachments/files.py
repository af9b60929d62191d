"""The `Attachment` value, and the checks that need no reading."""

import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mapae.errors import Cause, UsageError
from mapae.knowledge.readers import PICTURE_SUFFIXES, READERS
from mapae.values import replace_surrogates

MAX_FILE_BYTES = 50 * 2**20
MAX_FILES = 20
MAX_NAME_CHARACTERS = 200
SUFFIXES = (*READERS, *PICTURE_SUFFIXES)


@dataclass(frozen=True)
class Attachment:
    """A file to send with a message. Its name's extension says what kind it is."""

    name: str
    data: bytes = field(repr=False)

    def __post_init__(self) -> None:
        base = re.split(r"[/\\]", unicodedata.normalize("NFC", replace_surrogates(self.name)))[-1]
        name = "".join(filter(str.isprintable, " ".join(base.split())))[-MAX_NAME_CHARACTERS:]
        object.__setattr__(self, "name", name)
        if not name.lower().endswith(SUFFIXES):
            raise refusal(
                name,
                f"its format is none of {', '.join(SUFFIXES)}",
                Cause.of("file_format", formats=SUFFIXES),
            )
        check_file_size(name, len(self.data))
        if not self.data:
            raise refusal(name, "it is empty", Cause.of("file_empty"))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from disk."""
        file = Path(path)
        try:
            check_file_size(file.name, file.stat().st_size)
            with file.open("rb") as opened:
                return cls(file.name, opened.read(MAX_FILE_BYTES + 1))
        except OSError as error:
            raise refusal(str(file), f"it cannot be opened ({error.strerror})") from None


FileSource = Attachment | str | os.PathLike[str]


def refusal(name: str, why: str, cause: Cause | None = None) -> UsageError:
    return UsageError(f"{name or 'A file with no name'} cannot be attached: {why}.", cause=cause)


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise refusal(
            name,
            f"it is larger than {MAX_FILE_BYTES // 2**20} MB",
            Cause.of("file_too_large", limit=MAX_FILE_BYTES // 2**20),
        )


def check_file_count(count: int) -> None:
    if count > MAX_FILES:
        raise UsageError(
            f"A message may have {MAX_FILES} files.",
            cause=Cause.of("too_many_files", limit=MAX_FILES),
        )
