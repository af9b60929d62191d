"""Keep one collection's pieces, keyword index and vectors in step with its folder."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path

from mapae.config import Config
from mapae.journal.journal import Journal
from mapae.journal.records import BATCH, Records
from mapae.knowledge import readers
from mapae.knowledge.cache import Cache
from mapae.knowledge.folder import File, Folder
from mapae.knowledge.index import Index
from mapae.knowledge.readers.base import Unreadable
from mapae.knowledge.splitting import SEPARATOR, Piece, Scrub, split
from mapae.knowledge.store import CHUNK, Document, Gone, Store
from mapae.knowledge.vectors import Chunk, StoredVectors, VectorError, Vectors
from mapae.models.base import ModelError
from mapae.models.embeddings import Embedder

RETRY_SECONDS = 30
"""How long searches go by keywords alone after embedding has failed."""
OUTLINE_ENTRIES = 60

Progress = Callable[[str, int, int], None]
"""What is being done, how much of it is done, and of how much."""


@dataclass
class Changes:
    read: list[Document] = field(default_factory=list)
    removed: int = 0
    embedded: int = 0


class Collection:
    index: Index

    def __init__(
        self, config: Config, name: str, journal: Journal, scrub: Scrub, embedder: Embedder | None
    ) -> None:
        self.name, self.store = name, Store(journal, name)
        self._config, self._journal, self._scrub, self._embedder = config, journal, scrub, embedder
        roots = {key: config.path(each.path).resolve() for key, each in config.knowledge.items()}
        self._folder = Folder(roots[name], [*roots.values(), journal.database.folder.resolve()])
        # A new release may read or detect more, so it reads everything again.
        self._reading = journal.digest(version("mapae"), config.privacy.model_dump(mode="json"))
        self._saved_index, self._saved_digests = saved_files(journal, name)
        self._files: dict[str, File] | None = None
        self._lock = asyncio.Lock()
        self.vectors = self._vectors(embedder) if embedder else None
        self.embedded: Index | None = None
        """The index that the vectors are complete for."""
        self.fault = ""
        self._retry_at = 0.0

    async def refresh(self, progress: Progress) -> Changes:
        changes = Changes()
        async with self._lock:
            files = await asyncio.to_thread(self._scan)
            for is_last_try in (False, False, True):
                try:
                    if files != self._files:
                        await self._rebuild(files, changes, progress)
                    if self.embedded is not self.index and time.monotonic() >= self._retry_at:
                        await self._embed(changes, progress)
                    break
                except Gone:
                    self.distrust()
                    if is_last_try:
                        raise
        return changes

    def distrust(self) -> None:
        """Compare with the database again at the next refresh."""
        self._files = None

    def vectors_failed(self, error: Exception) -> None:
        self.embedded, self.fault = None, str(error)
        self._retry_at = time.monotonic() + RETRY_SECONDS

    async def clear(self) -> None:
        async with self._lock:
            await self._journal.database.write(self.store.destroy, serial=True)
            self._saved_index.delete()
            self._files, self._retry_at = None, 0
            if self.vectors:
                await self.vectors.clear()

    def _vectors(self, embedder: Embedder) -> Vectors:
        model = self._journal.digest("model", embedder.identity)
        if not (settings := self._config.knowledge[self.name].qdrant):
            return StoredVectors(self.store.vectors, model)
        from mapae.knowledge.qdrant import QdrantVectors

        return QdrantVectors(self._config, settings, self.store.id, model)

    def _scan(self) -> dict[str, File]:
        folder = self._folder
        if self._files is None and (saved := self._saved_digests.load("")):
            folder.digests = saved[0]
        before = folder.digests
        try:
            files = folder.files()
        except OSError as error:  # a share that is not mounted is not an empty folder
            problem = f"{error.filename} cannot be opened ({error.strerror})."
            raise self._config.error(("knowledge", self.name, "path"), problem) from None
        if folder.digests != before:
            self._saved_digests.save("", folder.digests)
        return files

    async def _rebuild(self, files: dict[str, File], changes: Changes, progress: Progress) -> None:
        keys = {
            self._journal.digest(self._reading, source, file.digest, file.problem): source
            for source, file in files.items()
        }
        stored = await self.store.documents()
        if outdated := [document for key, document in stored.items() if key not in keys]:
            await self.store.drop(outdated)
            changes.removed += sum(document.source not in files for document in outdated)
        unread = [key for key in keys if key not in stored or not stored[key].whole]
        batch: list[tuple[Document, list[Piece]]] = []
        for done, key in enumerate(unread, 1):
            progress(f"Reading {self.name}", done - 1, len(unread))
            batch.append(await asyncio.to_thread(self._read, key, keys[key], files[keys[key]]))
            stored[key] = batch[-1][0]
            if done == len(unread) or sum(len(pieces) + 1 for _, pieces in batch) >= BATCH:
                await self.store.add(batch)
                changes.read += [document for document, _ in batch]
                batch = []
        if unread:
            await Records(self._journal, "knowledge").put({self.name: True})
            progress(f"Reading {self.name}", len(unread), len(unread))
        documents, stamp = [stored[key] for key in keys], self._journal.digest(*keys)
        indexing = partial(progress, f"Indexing {self.name}")
        self.index = await Index.open(documents, self.store, self._saved_index, stamp, indexing)
        self._files = files

    def _read(self, key: str, source: str, file: File) -> tuple[Document, list[Piece]]:
        named = {"key": key, "collection": self.name, "source": source}
        try:
            if file.problem:
                raise Unreadable(file.problem)
            text = readers.read(Path(file.path))
        except Unreadable as error:
            return Document(**named, problem=str(error)), []
        pieces = [
            p.model_copy(update={"collection": self.name}) for p in split(source, text, self._scrub)
        ]
        tops = dict.fromkeys(p.section.partition(SEPARATOR)[0] for p in pieces if p.section)
        about = {"title": pieces[0].title, "outline": list(tops)[:OUTLINE_ENTRIES]}
        return Document(**named, **about, pieces=len(pieces), problem=text.lost), pieces

    async def _embed(self, changes: Changes, progress: Progress) -> None:
        if not (self.vectors and self._embedder):
            return
        try:
            lacking = await self.vectors.lacking(list(_chunks(self.index)))
            total = changes.embedded + sum(len(chunk.places) for chunk in lacking)
            for batch in _batches(lacking):
                pieces = await self.store.pieces([p for chunk in batch for p in chunk.places])
                rows = await self._embedder.embed([piece.whole for piece in pieces], patient=True)
                for chunk in batch:
                    await self.vectors.put(chunk, rows[: len(chunk.places)])
                    rows = rows[len(chunk.places) :]
                changes.embedded += len(pieces)
                progress(f"Embedding {self.name}", changes.embedded, total)
        except (ModelError, VectorError) as error:
            self.vectors_failed(error)
        else:
            self.embedded, self.fault = self.index, ""


def saved_files(journal: Journal, name: str) -> tuple[Cache, Cache]:
    return Cache(journal, f"index {name}"), Cache(journal, f"digests {name}")


def _chunks(index: Index) -> Iterator[Chunk]:
    for document, position in zip(index.documents, index.starts, strict=False):
        places = document.places()
        for start in range(0, document.pieces, CHUNK):
            yield Chunk(document.record(start), position + start, places[start : start + CHUNK])


def _batches(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    """Short documents share a request."""
    batch: list[Chunk] = []
    for chunk in chunks:
        if sum(len(each.places) for each in (*batch, chunk)) > CHUNK:
            yield batch
            batch = []
        batch.append(chunk)
    if batch:
        yield batch
