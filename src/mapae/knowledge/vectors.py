"""Embeds a collection's chunks, stores the vectors and finds the nearest ones."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mapae.journal.kv_store import EncryptedKV
from mapae.knowledge.indexing.index import CollectionIndex
from mapae.knowledge.indexing.store import CHUNK, ChunkRef, CollectionStore
from mapae.knowledge.search.bm25 import best
from mapae.knowledge.search.similarity import packed, unpacked
from mapae.models.base import ModelError
from mapae.models.embeddings import Embedder, Matrix

_READ_AT_ONCE = 100


class ChunkGroup(NamedTuple):
    """Neighbouring pieces of one document."""

    name: str
    position: int
    places: list[ChunkRef]


class VectorError(Exception):
    pass


class VectorStore(Protocol):
    async def lacking(self, chunks: Sequence[ChunkGroup]) -> list[ChunkGroup]:
        """Those of `chunks` that have no vectors from today's model. All others are let go."""

    async def put(self, chunk: ChunkGroup, vectors: Matrix) -> None: ...

    async def nearest(self, vector: Matrix, most: int) -> dict[int, float]:
        """Cosines by position."""

    async def clear(self) -> None: ...

    async def aclose(self) -> None: ...


class DatabaseVectors:
    def __init__(self, records: EncryptedKV, model: str) -> None:
        self._records, self._model = records, model
        self._chunks: Sequence[ChunkGroup] = ()
        self._held: dict[str, Matrix] = {}

    async def lacking(self, chunks: Sequence[ChunkGroup]) -> list[ChunkGroup]:
        held = {chunk.name: self._held[chunk.name] for chunk in chunks if chunk.name in self._held}
        sizes = {chunk.name: len(chunk.places) for chunk in chunks if chunk.name not in held}
        names = list(sizes)
        for start in range(0, len(names), _READ_AT_ONCE):
            found = await self._records.items(names[start : start + _READ_AT_ONCE])
            for name, (model, text) in found.items():
                if model == self._model:
                    held[name] = unpacked(text, sizes[name])
        self._chunks, self._held = chunks, held
        return [chunk for chunk in chunks if chunk.name not in held]

    async def put(self, chunk: ChunkGroup, vectors: Matrix) -> None:
        await self._records.put({chunk.name: [self._model, text := packed(vectors)]})
        self._held[chunk.name] = unpacked(text, len(vectors))

    async def nearest(self, vector: Matrix, most: int) -> dict[int, float]:
        if any(rows.shape[1] != len(vector) for rows in self._held.values()):
            raise VectorError("The embedding model has changed; run `mapae index --rebuild`.")
        parts = [self._held[chunk.name] @ vector for chunk in self._chunks]
        cosines = np.concatenate(parts) if parts else vector[:0]
        return {position: float(cosines[position]) for position in best(cosines, most)}

    async def clear(self) -> None:
        self._held = {}

    async def aclose(self) -> None:
        pass


RETRY_SECONDS = 30
"""How long searches go by keywords alone after embedding has failed."""


class VectorIndex:
    def __init__(self, store: CollectionStore, embedder: Embedder, vectors: VectorStore) -> None:
        self._store, self._embedder, self.vectors = store, embedder, vectors
        self._complete_for: CollectionIndex | None = None
        self._retry_at = 0.0
        self.fault = ""

    async def catch_up(self, index: CollectionIndex, progress: Callable[[int, int], None]) -> int:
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

    def check(self, index: CollectionIndex) -> None:
        if self._complete_for is not index:
            raise VectorError(self.fault or f"{self._store.name} is being embedded.")

    async def nearest(self, index: CollectionIndex, vector: Matrix, most: int) -> dict[int, float]:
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


def _chunks(index: CollectionIndex) -> Iterator[ChunkGroup]:
    for document, position in zip(index.documents, index.starts, strict=False):
        places = document.places()
        for start in range(0, document.pieces, CHUNK):
            yield ChunkGroup(
                document.record(start), position + start, places[start : start + CHUNK]
            )


def _batches(chunks: list[ChunkGroup]) -> Iterator[list[ChunkGroup]]:
    """Short documents share a request."""
    batch: list[ChunkGroup] = []
    for chunk in chunks:
        if sum(len(each.places) for each in (*batch, chunk)) > CHUNK:
            yield batch
            batch = []
        batch.append(chunk)
    if batch:
        yield batch
