"""Encrypted storage for a collection: documents and chunks in the database, caches on disk."""

import json
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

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

BLOCK_BYTES = 1 << 22
"""Arrays are encrypted in blocks, so that loading them does not need a second copy in memory."""
_OVERHEAD = 28


class EncryptedFileCache:
    """A cache file on disk. If it is missing or damaged, the caller rebuilds its contents."""

    def __init__(self, journal: Journal, name: str) -> None:
        self._file = journal.database.folder / "index" / journal.digest("cache", name)
        key = "".join(journal.digest("cache key", name, half) for half in (1, 2))
        self._cipher = Cipher(bytes.fromhex(key))

    def save(self, version: str, header: Json, arrays: "Sequence[NDArray[Any]]" = ()) -> None:
        shapes = [(array.dtype.str, len(array)) for array in arrays]
        encrypted_header = self._cipher.encrypt(
            json.dumps([header, shapes]).encode(), version.encode()
        )
        with suppress(OSError):  # a full or read-only disk only makes the next start slower
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._file.parent) as folder:
                with (temporary := Path(folder, "draft")).open("wb") as file:
                    file.write(len(encrypted_header).to_bytes(8) + encrypted_header)
                    for block, associated_data in _blocks(version, arrays):
                        file.write(self._cipher.encrypt(bytes(block), associated_data))
                temporary.replace(self._file)

    def load(self, version: str) -> "tuple[Json, list[NDArray[Any]]] | None":
        """Return the header and arrays, or None unless they were saved with this version."""
        import numpy as np

        with suppress(OSError, Tampered), self._file.open("rb") as file:
            encrypted_header = file.read(
                min(int.from_bytes(file.read(8)), self._file.stat().st_size)
            )
            header, shapes = json.loads(
                self._cipher.decrypt(encrypted_header, version.encode(), "The index")
            )
            arrays = [np.empty(length, kind) for kind, length in shapes]
            for block, associated_data in _blocks(version, arrays):
                stored = file.read(len(block) + _OVERHEAD)
                block[:] = self._cipher.decrypt(stored, associated_data, "The index")
            return header, arrays
        return None

    def delete(self) -> None:
        with suppress(OSError):
            self._file.unlink()


def _blocks(version: str, arrays: "Sequence[NDArray[Any]]") -> Iterator[tuple[memoryview, bytes]]:
    for number, array in enumerate(arrays):
        view = array.data.cast("B")
        for start in range(0, len(view), BLOCK_BYTES):
            yield view[start : start + BLOCK_BYTES], f"{version} {number} {start}".encode()


GROUP_SIZE = 32
"""How many chunks are embedded in one request and have their vectors stored in one record."""

T = TypeVar("T")
ChunkRef = tuple["Document", int]


class Document(Frozen):
    """The stored description of one file in a collection."""

    key: str
    """A digest of the file's name, its content and the masking rules."""
    collection: str
    source: str
    """The file's path with personal data redacted. Only this form is ever shown."""
    file: str = Field("", repr=False)
    title: str = ""
    outline: list[str] = []
    pieces: int = 0
    """The number of chunks."""
    problem: str = ""
    """Why all or part of the file could not be read."""
    whole: bool = True
    """False while its chunks are being written or deleted."""

    def record(self, number: int) -> str:
        """Return the storage key of the chunk with this number."""
        return f"{self.key}:{number}"

    def refs(self) -> list[ChunkRef]:
        return [(self, number) for number in range(self.pieces)]


class ChunkSource(Protocol):
    async def chunks(self, refs: Sequence[ChunkRef]) -> list[Chunk]: ...


class ChunksDeleted(StorageError):
    """Another process deleted chunks after this one listed the documents."""


async def retry_if_deleted(work: Callable[[], Awaitable[T]]) -> T:
    """Call `work`, with up to two retries if another process deletes chunks meanwhile."""
    for _ in range(2):
        with suppress(ChunksDeleted):
            return await work()
    return await work()


def stored_collections(journal: Journal) -> EncryptedKV:
    """Return the names of all stored collections, including those no longer in the config."""
    return EncryptedKV(journal, "knowledge")


class CollectionStore:
    def __init__(self, journal: Journal, name: str) -> None:
        self._journal, self.name, self.id = journal, name, journal.digest("knowledge", name)
        self._documents, self._chunk_records, self.vectors = (
            EncryptedKV(journal, f"knowledge:{self.id}:{part}")
            for part in ("documents", "pieces", "vectors")
        )
        self.index_cache = EncryptedFileCache(journal, f"index {name}")
        self.digest_cache = EncryptedFileCache(journal, f"digests {name}")
        self.has_missing_chunks = False
        """Some chunks were missing, so the documents must be listed again."""

    async def documents(self) -> dict[str, Document]:
        self.has_missing_chunks = False
        return {key: Document(**fields) for key, fields in (await self._documents.items()).items()}

    async def add(self, read: Sequence[tuple[Document, list[Chunk]]]) -> None:
        await stored_collections(self._journal).put({self.name: True})
        await self._set_complete([document for document, _ in read], whole=False)
        named = [(d.record(n), chunk) for d, chunks in read for n, chunk in enumerate(chunks)]
        for start in range(0, len(named), BATCH):
            batch = named[start : start + BATCH]
            await self._chunk_records.put({name: p.model_dump() for name, p in batch})
        await self._set_complete([document for document, _ in read], whole=True)

    async def drop(self, documents: Sequence[Document]) -> None:
        await self._set_complete(documents, whole=False)
        for records, step in ((self._chunk_records, 1), (self.vectors, GROUP_SIZE)):
            names = [d.record(n) for d in documents for n in range(0, d.pieces, step)]
            for start in range(0, len(names), BATCH):
                await records.put(dict.fromkeys(names[start : start + BATCH]))
        await self._documents.put({document.key: None for document in documents})

    async def chunks(self, refs: Sequence[ChunkRef]) -> list[Chunk]:
        names = [document.record(number) for document, number in refs]
        found = await self._chunk_records.items(names)
        if lost := [document for document, n in refs if document.record(n) not in found]:
            await self._set_complete(lost, whole=False)
            self.has_missing_chunks = True
            raise ChunksDeleted(
                "The documents keep changing. Do all machines have the same folders?"
            )
        return [Chunk(**found[name]) for name in names]

    async def destroy(self) -> None:
        def destroy_all(connection: sa.Connection) -> None:
            for records in (self._documents, self._chunk_records, self.vectors):
                records.destroy(connection)

        await self._journal.database.write(destroy_all, serial=True)
        self.index_cache.delete()
        self.digest_cache.delete()
        await stored_collections(self._journal).put({self.name: None})

    async def _set_complete(self, documents: Iterable[Document], whole: bool) -> None:
        await self._documents.put({d.key: d.model_dump() | {"whole": whole} for d in documents})
