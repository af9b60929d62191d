"""Scores the similarity of embeddings on a scale that is comparable across embedding models."""

import base64
from dataclasses import dataclass

import numpy as np

from mapae.models.embeddings import Embedder, Matrix

MIN_SIMILARITY = 0.3
"""The minimum similarity at which a text matches without sharing a word with the query."""

# Unrelated texts score 0.1 with one model and 0.75 with another. These measure that baseline.
_UNRELATED_TEXTS = (
    "펭귄은 남극의 얼음 위에서 알을 품는다.",
    "토성의 고리는 얼음 조각으로 이루어져 있다.",
    "첼로는 활로 줄을 켜서 소리를 낸다.",
    "Basalt forms when lava cools quickly.",
)


@dataclass(frozen=True)
class EmbeddedQuery:
    vector: Matrix
    baseline: float

    def relevance(self, cosine: float) -> float:
        """Rescale a cosine so that an unrelated text scores 0 and the query itself 1."""
        return max(cosine - self.baseline, 0) / max(1 - self.baseline, 0.01)


class Similarity:
    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        self._unrelated: Matrix | None = None

    async def query(self, text: str) -> EmbeddedQuery:
        [vector] = await self.embedder.embed([text])
        if self._unrelated is None or self._unrelated.shape[1] != len(vector):
            self._unrelated = await self.embedder.embed(_UNRELATED_TEXTS)
        return EmbeddedQuery(vector, float((self._unrelated @ vector).mean()))


def pack_vectors(vectors: Matrix) -> str:
    """Encode vectors as half-precision floats in Base64."""
    return base64.b64encode(vectors.astype("<f2").tobytes()).decode()


def unpack_vectors(text: str, rows: int = 1) -> Matrix:
    return np.frombuffer(base64.b64decode(text), "<f2").astype(np.float32).reshape(rows, -1)
