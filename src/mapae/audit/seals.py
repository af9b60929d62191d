"""A seal, and the folder that holds them: one signed line a file, each written once."""

import hashlib
import json
import os
from bisect import bisect_left
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import AwareDatetime, ValidationError

from mapae.config import Config
from mapae.errors import StorageError, Tampered
from mapae.journal.database import Database
from mapae.journal.keys import write_durably
from mapae.values import Frozen

CLOCK_SKEW = timedelta(minutes=5)
"""How far the clocks of two machines may differ."""

_SIGNATURE = b',"signature":'


class Signed(Frozen):
    """One line of JSON. Its last field signs the bytes before it."""

    def sign(self, key: Ed25519PrivateKey) -> bytes:
        body = self.model_dump_json().encode()[:-1]
        return body + _SIGNATURE + json.dumps(key.sign(body).hex()).encode() + b"}"

    @classmethod
    def read(cls, line: bytes, key: Ed25519PublicKey | None, what: str) -> Self:
        body, _, signature = line.rpartition(_SIGNATURE)
        try:
            if key:
                key.verify(bytes.fromhex(signature.strip(b'"}').decode()), body)
            return cls.model_validate_json(body + b"}")
        except (InvalidSignature, ValidationError, ValueError):
            raise Tampered(f"{what} was edited, or was signed with another key.") from None


class Seal(Signed):
    type: Literal["seal"] = "seal"
    format: Literal[1] = 1
    number: int
    at: AwareDatetime
    previous: str
    heads: dict[str, tuple[int, str]] = {}
    """The seq and the hash of the last event of each run that changed."""
    removed: list[str] = []
    """The runs that retention removed."""
    erased: list[str] = []
    """The names of the keys that were destroyed."""
    deleted: list[str] = []
    """The conversations that a person deleted, so that the memories made in them went too."""
    restored: int | None = None
    """The last seal of a backup that was restored. All earlier heads are void, and come again."""


def hash_of(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, number: int) -> Path:
        return self.path / f"{number // 1000:06}" / f"{number:09}.json"

    def last(self) -> int:
        for thousand in sorted(self.path.glob("[0-9]" * 6), reverse=True):
            if names := [file.stem for file in thousand.glob("[0-9]" * 9 + ".json")]:
                return int(max(names))
        return 0

    def line(self, number: int) -> bytes | None:
        try:
            return self.file(number).read_bytes().strip()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StorageError(f"Seal {number} cannot be read: {error}.") from error

    def peek(self, number: int) -> Seal | None:
        """Without checking it. A seal that is missing or broken is for `verify` to name."""
        try:
            return Seal.read(self.line(number) or b"", None, "")
        except Tampered:
            return None

    def first_since(self, moment: datetime, last: int) -> int:
        """No earlier seal can name a run that started at that moment."""

        def is_late_enough(number: int) -> bool:
            seal = self.peek(number)
            return seal is None or seal.at >= moment - CLOCK_SKEW

        return 1 + bisect_left(range(1, last + 1), True, key=is_late_enough)

    def add(self, number: int, line: bytes) -> None:
        """Whole or not at all, and never in place of another."""
        file = self.file(number)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_durably(file, line + b"\n", os.link)
            file.chmod(0o444)
        except OSError as error:
            raise StorageError(f"Seal {number} cannot be written: {error}.") from error


def seal_folder(config: Config, database: Database) -> Folder:
    named = config.audit.seals
    return Folder(config.path(named) if named else database.folder / "seals")
