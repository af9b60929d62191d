"""Encrypted storage for a collection: documents and chunks in the database, caches on disk."""

import json
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from pydantic import Field

from mapae.errors import StorageError, Tampered
from mapae.journal.journal import Journal
from mapae.journal.kv_store import BATCH, EncryptedKV
from mapae.journal.security.keys import Cipher
from mapae.knowledge.indexing.chunking import Chunk
from mapae.values import Frozen, Json

if TYPE_CHECKING:
    from numpy.typing import NDArray

BLOCK = 1 << 22
"""Arrays are encrypted in blocks, so that loading them needs no second copy."""
_OVERHEAD = 28


class EncryptedFileCache:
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


CHUNK = 32
"""So many pieces are embedded in one request, and their vectors stored in one record."""

T = TypeVar("T")
ChunkRef = tuple["Document", int]


class Document(Frozen):
    key: str
    """A digest of the file's name and bytes, and of how it was read."""
    collection: str
    source: str
    """The file's name without its personal data. Only this one is given out."""
    file: str = Field("", repr=False)
    title: str = ""
    outline: list[str] = []
    pieces: int = 0
    problem: str = ""
    """Why all or part of it was left out."""
    whole: bool = True
    """False while its pieces are being written or deleted."""

    def record(self, number: int) -> str:
        return f"{self.key}:{number}"

    def places(self) -> list[ChunkRef]:
        return [(self, number) for number in range(self.pieces)]


class ChunksDeleted(StorageError):
    """Another process has deleted pieces since this one last looked."""


async def again_if_gone(work: Callable[[], Awaitable[T]]) -> T:
    for _ in range(2):
        with suppress(ChunksDeleted):
            return await work()
    return await work()


def stored_names(journal: Journal) -> EncryptedKV:
    """Of the collections that have anything stored, also those that the config has dropped."""
    return EncryptedKV(journal, "knowledge")


class CollectionStore:
    def __init__(self, journal: Journal, name: str) -> None:
        self._journal, self.name, self.id = journal, name, journal.digest("knowledge", name)
        self._documents, self._pieces, self.vectors = (
            EncryptedKV(journal, f"knowledge:{self.id}:{part}")
            for part in ("documents", "pieces", "vectors")
        )
        self.saved_index = EncryptedFileCache(journal, f"index {name}")
        self.saved_digests = EncryptedFileCache(journal, f"digests {name}")
        self.lost_pieces = False
        """Some were gone, and the documents have not been listed since."""

    async def documents(self) -> dict[str, Document]:
        self.lost_pieces = False
        return {key: Document(**fields) for key, fields in (await self._documents.items()).items()}

    async def add(self, read: Sequence[tuple[Document, list[Chunk]]]) -> None:
        await stored_names(self._journal).put({self.name: True})
        await self._mark([document for document, _ in read], whole=False)
        named = [(d.record(n), piece) for d, pieces in read for n, piece in enumerate(pieces)]
        for start in range(0, len(named), BATCH):
            batch = named[start : start + BATCH]
            await self._pieces.put({name: p.model_dump() for name, p in batch})
        await self._mark([document for document, _ in read], whole=True)

    async def drop(self, documents: Sequence[Document]) -> None:
        await self._mark(documents, whole=False)
        for records, step in ((self._pieces, 1), (self.vectors, CHUNK)):
            names = [d.record(n) for d in documents for n in range(0, d.pieces, step)]
            for start in range(0, len(names), BATCH):
                await records.put(dict.fromkeys(names[start : start + BATCH]))
        await self._documents.put({document.key: None for document in documents})

    async def pieces(self, places: Sequence[ChunkRef]) -> list[Chunk]:
        names = [document.record(number) for document, number in places]
        found = await self._pieces.items(names)
        if lost := [document for document, n in places if document.record(n) not in found]:
            await self._mark(lost, whole=False)
            self.lost_pieces = True
            raise ChunksDeleted(
                "The documents keep changing. Do all machines have the same folders?"
            )
        return [Chunk(**found[name]) for name in names]

    async def destroy(self) -> None:
        def destroy_all(connection: sa.Connection) -> None:
            for records in (self._documents, self._pieces, self.vectors):
                records.destroy(connection)

        await self._journal.database.write(destroy_all, serial=True)
        self.saved_index.delete()
        self.saved_digests.delete()
        await stored_names(self._journal).put({self.name: None})

    async def _mark(self, documents: Iterable[Document], whole: bool) -> None:
        await self._documents.put({d.key: d.model_dump() | {"whole": whole} for d in documents})
