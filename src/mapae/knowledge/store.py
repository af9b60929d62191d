"""A collection's documents and pieces, encrypted in the database, and its caches on disk."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import sqlalchemy as sa
from pydantic import Field

from mapae.errors import StorageError
from mapae.journal.journal import Journal
from mapae.journal.records import BATCH, Records
from mapae.knowledge.cache import Cache
from mapae.knowledge.splitting import Piece
from mapae.values import Frozen

CHUNK = 32
"""So many pieces are embedded in one request, and their vectors stored in one record."""

T = TypeVar("T")
Place = tuple["Document", int]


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

    def places(self) -> list[Place]:
        return [(self, number) for number in range(self.pieces)]


class Gone(StorageError):
    """Another process has deleted pieces since this one last looked."""


async def again_if_gone(work: Callable[[], Awaitable[T]]) -> T:
    for _ in range(2):
        with suppress(Gone):
            return await work()
    return await work()


def stored_names(journal: Journal) -> Records:
    """Of the collections that have anything stored, also those that the config has dropped."""
    return Records(journal, "knowledge")


class Store:
    def __init__(self, journal: Journal, name: str) -> None:
        self._journal, self.name, self.id = journal, name, journal.digest("knowledge", name)
        self._documents, self._pieces, self.vectors = (
            Records(journal, f"knowledge:{self.id}:{part}")
            for part in ("documents", "pieces", "vectors")
        )
        self.saved_index = Cache(journal, f"index {name}")
        self.saved_digests = Cache(journal, f"digests {name}")
        self.lost_pieces = False
        """Some were gone, and the documents have not been listed since."""

    async def documents(self) -> dict[str, Document]:
        self.lost_pieces = False
        return {key: Document(**fields) for key, fields in (await self._documents.items()).items()}

    async def add(self, read: Sequence[tuple[Document, list[Piece]]]) -> None:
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

    async def pieces(self, places: Sequence[Place]) -> list[Piece]:
        names = [document.record(number) for document, number in places]
        found = await self._pieces.items(names)
        if lost := [document for document, n in places if document.record(n) not in found]:
            await self._mark(lost, whole=False)
            self.lost_pieces = True
            raise Gone("The documents keep changing. Do all machines have the same folders?")
        return [Piece(**found[name]) for name in names]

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
