"""Where a collection's vectors are kept. By default: encrypted in the database, scored here."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mapae.journal.records import Records
from mapae.knowledge.keywords import best
from mapae.knowledge.meaning import packed, unpacked
from mapae.knowledge.store import Place
from mapae.models.embeddings import Matrix

_READ_AT_ONCE = 100


class Chunk(NamedTuple):
    """Neighbouring pieces of one document."""

    name: str
    position: int
    places: list[Place]


class VectorError(Exception):
    pass


class Vectors(Protocol):
    async def lacking(self, chunks: Sequence[Chunk]) -> list[Chunk]:
        """Those of `chunks` that have no vectors from today's model. All others are let go."""

    async def put(self, chunk: Chunk, vectors: Matrix) -> None: ...

    async def nearest(self, vector: Matrix, most: int) -> dict[int, float]:
        """Cosines by position."""

    async def clear(self) -> None: ...

    async def aclose(self) -> None: ...


class StoredVectors:
    def __init__(self, records: Records, model: str) -> None:
        self._records, self._model = records, model
        self._chunks: Sequence[Chunk] = ()
        self._held: dict[str, Matrix] = {}

    async def lacking(self, chunks: Sequence[Chunk]) -> list[Chunk]:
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

    async def put(self, chunk: Chunk, vectors: Matrix) -> None:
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
