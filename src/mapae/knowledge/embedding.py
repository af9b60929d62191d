"""Keep a collection's vectors in step with its index, and search them only while they are."""

import time
from collections.abc import Callable, Iterator

from mapae.knowledge.index import Index
from mapae.knowledge.store import CHUNK, Store
from mapae.knowledge.vectors import Chunk, VectorError, Vectors
from mapae.models.base import ModelError
from mapae.models.embeddings import Embedder, Matrix

RETRY_SECONDS = 30
"""How long searches go by keywords alone after embedding has failed."""


class Embedding:
    def __init__(self, store: Store, embedder: Embedder, vectors: Vectors) -> None:
        self._store, self._embedder, self.vectors = store, embedder, vectors
        self._complete_for: Index | None = None
        self._retry_at = 0.0
        self.fault = ""

    async def catch_up(self, index: Index, progress: Callable[[int, int], None]) -> int:
        """Returns how many pieces it embedded."""
        if self._complete_for is index or time.monotonic() < self._retry_at:
            return 0
        self._complete_for, done = None, 0
        try:
            lacking = await self.vectors.lacking(list(_chunks(index)))
            total = sum(len(chunk.places) for chunk in lacking)
            for batch in _batches(lacking):
                pieces = await self._store.pieces([p for chunk in batch for p in chunk.places])
                rows = await self._embedder.embed([piece.whole for piece in pieces], patient=True)
                for chunk in batch:
                    await self.vectors.put(chunk, rows[: len(chunk.places)])
                    rows = rows[len(chunk.places) :]
                done += len(pieces)
                progress(done, total)
        except (ModelError, VectorError) as error:
            self._failed(error)
        else:
            self._complete_for, self.fault = index, ""
        return done

    def check(self, index: Index) -> None:
        if self._complete_for is not index:
            raise VectorError(self.fault or f"{self._store.name} is being embedded.")

    async def nearest(self, index: Index, vector: Matrix, most: int) -> dict[int, float]:
        """Cosines by position in that index. Another search may bring a newer one meanwhile."""
        self.check(index)
        try:
            cosines = await self.vectors.nearest(vector, most)
        except VectorError as error:
            self._failed(error)
            raise
        self.check(index)
        return cosines

    async def clear(self) -> None:
        self._complete_for, self._retry_at = None, 0
        await self.vectors.clear()

    def _failed(self, error: Exception) -> None:
        self._complete_for, self.fault = None, str(error)
        self._retry_at = time.monotonic() + RETRY_SECONDS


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
