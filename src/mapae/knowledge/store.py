"""A collection's documents and pieces, encrypted in the database."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from mapae.errors import StorageError
from mapae.journal.journal import Journal
from mapae.journal.records import BATCH, Records
from mapae.knowledge.splitting import Piece
from mapae.messages import Frozen

CHUNK = 32
"""So many pieces are embedded in one request, and their vectors stored in one record."""

Place = tuple["Document", int]


class Document(Frozen):
    key: str
    """A digest of the file's name and bytes, and of how it was read."""
    collection: str
    source: str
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


class Store:
    def __init__(self, journal: Journal, name: str) -> None:
        self.id = journal.digest("knowledge", name)
        self._documents, self._pieces, self.vectors = (
            Records(journal, f"knowledge:{self.id}:{part}")
            for part in ("documents", "pieces", "vectors")
        )

    async def documents(self) -> dict[str, Document]:
        return {key: Document(**fields) for key, fields in (await self._documents.items()).items()}

    async def add(self, read: Sequence[tuple[Document, list[Piece]]]) -> None:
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
            raise Gone("The documents keep changing. Do all machines have the same folders?")
        return [Piece(**found[name]) for name in names]

    def destroy(self, connection: sa.Connection) -> None:
        for records in (self._documents, self._pieces, self.vectors):
            records.destroy(connection)

    async def _mark(self, documents: Iterable[Document], whole: bool) -> None:
        await self._documents.put({d.key: d.model_dump() | {"whole": whole} for d in documents})
