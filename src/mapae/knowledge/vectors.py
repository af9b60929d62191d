"""Embeds a collection's chunks, stores the vectors and finds the nearest ones."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mapae.journal.kv_store import EncryptedKV
from mapae.knowledge.indexing.index import CollectionIndex
from mapae.knowledge.indexing.store import GROUP_SIZE, ChunkRef, CollectionStore
from mapae.knowledge.search.bm25 import top_positions
from mapae.knowledge.search.similarity import pack_vectors, unpack_vectors
from mapae.models.base import ModelError
from mapae.models.embeddings import Embedder, Matrix

_READ_BATCH = 100


class ChunkGroup(NamedTuple):
    """Consecutive chunks of one document, which are embedded and stored together."""

    name: str
    position: int
    refs: list[ChunkRef]


class VectorError(Exception):
    """The vector store failed, or its vectors are not ready."""


class VectorStore(Protocol):
    async def missing(self, groups: Sequence[ChunkGroup]) -> list[ChunkGroup]:
        """Return the groups without vectors from the current model, and drop unlisted groups."""

    async def put(self, group: ChunkGroup, vectors: Matrix) -> None: ...

    async def nearest(self, vector: Matrix, limit: int) -> dict[int, float]:
        """Return the cosine similarity of the nearest chunks, by position."""

    async def clear(self) -> None: ...

    async def aclose(self) -> None: ...


class DatabaseVectors:
    """The default vector store. It keeps vectors encrypted in the database and scores in memory."""

    def __init__(self, records: EncryptedKV, model: str) -> None:
        self._records, self._model = records, model
        self._groups: Sequence[ChunkGroup] = ()
        self._loaded: dict[str, Matrix] = {}

    async def missing(self, groups: Sequence[ChunkGroup]) -> list[ChunkGroup]:
        loaded = {
            group.name: self._loaded[group.name] for group in groups if group.name in self._loaded
        }
        sizes = {group.name: len(group.refs) for group in groups if group.name not in loaded}
        names = list(sizes)
        for start in range(0, len(names), _READ_BATCH):
            found = await self._records.items(names[start : start + _READ_BATCH])
            for name, (model, text) in found.items():
                if model == self._model:
                    loaded[name] = unpack_vectors(text, sizes[name])
        self._groups, self._loaded = groups, loaded
        return [group for group in groups if group.name not in loaded]

    async def put(self, group: ChunkGroup, vectors: Matrix) -> None:
        await self._records.put({group.name: [self._model, text := pack_vectors(vectors)]})
        self._loaded[group.name] = unpack_vectors(text, len(vectors))

    async def nearest(self, vector: Matrix, limit: int) -> dict[int, float]:
        if any(rows.shape[1] != len(vector) for rows in self._loaded.values()):
            raise VectorError("The embedding model has changed; run `mapae index --rebuild`.")
        parts = [self._loaded[group.name] @ vector for group in self._groups]
        cosines = np.concatenate(parts) if parts else vector[:0]
        return {position: float(cosines[position]) for position in top_positions(cosines, limit)}

    async def clear(self) -> None:
        self._loaded = {}

    async def aclose(self) -> None:
        pass


RETRY_SECONDS = 30
"""After an embedding failure, searches use only keywords for this long."""


class VectorIndex:
    """Keeps a collection's vectors up to date, and searches them only when they are complete."""

    def __init__(self, store: CollectionStore, embedder: Embedder, vectors: VectorStore) -> None:
        self._store, self._embedder, self.vectors = store, embedder, vectors
        self._complete_for: CollectionIndex | None = None
        self._retry_at = 0.0
        self.fault = ""

    async def embed_missing(
        self, index: CollectionIndex, progress: Callable[[int, int], None]
    ) -> int:
        """Embed the chunks that have no vectors yet, and return how many were embedded."""
        if self._complete_for is index or time.monotonic() < self._retry_at:
            return 0
        self._complete_for, done = None, 0
        try:
            missing = await self.vectors.missing(list(_groups(index)))
            total = sum(len(group.refs) for group in missing)
            for batch in _batches(missing):
                chunks = await self._store.chunks([p for group in batch for p in group.refs])
                rows = await self._embedder.embed([chunk.whole for chunk in chunks], indexing=True)
                for group in batch:
                    await self.vectors.put(group, rows[: len(group.refs)])
                    rows = rows[len(group.refs) :]
                done += len(chunks)
                progress(done, total)
        except (ModelError, VectorError) as error:
            self._record_failure(error)
        else:
            self._complete_for, self.fault = index, ""
        return done

    def check(self, index: CollectionIndex) -> None:
        """Raise `VectorError` unless the vectors are complete for this index."""
        if self._complete_for is not index:
            raise VectorError(self.fault or f"{self._store.name} is being embedded.")

    async def nearest(self, index: CollectionIndex, vector: Matrix, limit: int) -> dict[int, float]:
        """Return cosines by position in `index`.

        Fail if another search replaces the index meanwhile.
        """
        self.check(index)
        try:
            cosines = await self.vectors.nearest(vector, limit)
        except VectorError as error:
            self._record_failure(error)
            raise
        self.check(index)
        return cosines

    async def clear(self) -> None:
        self._complete_for, self._retry_at = None, 0
        await self.vectors.clear()

    def _record_failure(self, error: Exception) -> None:
        self._complete_for, self.fault = None, str(error)
        self._retry_at = time.monotonic() + RETRY_SECONDS


def _groups(index: CollectionIndex) -> Iterator[ChunkGroup]:
    for document, position in zip(index.documents, index.starts, strict=False):
        refs = document.refs()
        for start in range(0, document.pieces, GROUP_SIZE):
            yield ChunkGroup(
                document.record(start), position + start, refs[start : start + GROUP_SIZE]
            )


def _batches(groups: list[ChunkGroup]) -> Iterator[list[ChunkGroup]]:
    """Combine small groups, so that short documents share one embedding request."""
    batch: list[ChunkGroup] = []
    for group in groups:
        if sum(len(each.refs) for each in (*batch, group)) > GROUP_SIZE:
            yield batch
            batch = []
        batch.append(group)
    if batch:
        yield batch
