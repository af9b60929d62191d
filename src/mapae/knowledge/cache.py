"""Encrypted files that only save time. One that is missing or damaged is made again."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mapae.errors import Tampered
from mapae.journal.journal import Journal
from mapae.journal.keys import Cipher
from mapae.values import Json

if TYPE_CHECKING:
    from numpy.typing import NDArray

BLOCK = 1 << 22
"""Arrays are encrypted in blocks, so that loading them needs no second copy."""
_OVERHEAD = 28


class Cache:
    def __init__(self, journal: Journal, name: str) -> None:
        self._file = journal.database.folder / "index" / journal.digest("cache", name)
        key = "".join(journal.digest("cache key", name, half) for half in (1, 2))
        self._cipher = Cipher(bytes.fromhex(key))

    def save(self, stamp: str, head: Json, arrays: "Sequence[NDArray[Any]]" = ()) -> None:
        shapes = [(array.dtype.str, len(array)) for array in arrays]
        first = self._cipher.encrypt(json.dumps([head, shapes]).encode(), stamp.encode())
        with suppress(OSError):  # a full or read-only disk only costs time
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._file.parent) as folder:
                with (draft := Path(folder, "draft")).open("wb") as file:
                    file.write(len(first).to_bytes(8) + first)
                    for block, place in _blocks(stamp, arrays):
                        file.write(self._cipher.encrypt(bytes(block), place))
                draft.replace(self._file)

    def load(self, stamp: str) -> "tuple[Json, list[NDArray[Any]]] | None":
        """Nothing, unless it was saved under this stamp."""
        import numpy as np

        with suppress(OSError, Tampered), self._file.open("rb") as file:
            first = file.read(min(int.from_bytes(file.read(8)), self._file.stat().st_size))
            head, shapes = json.loads(self._cipher.decrypt(first, stamp.encode(), "The index"))
            arrays = [np.empty(length, kind) for kind, length in shapes]
            for block, place in _blocks(stamp, arrays):
                stored = file.read(len(block) + _OVERHEAD)
                block[:] = self._cipher.decrypt(stored, place, "The index")
            return head, arrays
        return None

    def delete(self) -> None:
        with suppress(OSError):
            self._file.unlink()


def _blocks(stamp: str, arrays: "Sequence[NDArray[Any]]") -> Iterator[tuple[memoryview, bytes]]:
    for number, array in enumerate(arrays):
        view = array.data.cast("B")
        for start in range(0, len(view), BLOCK):
            yield view[start : start + BLOCK], f"{stamp} {number} {start}".encode()
