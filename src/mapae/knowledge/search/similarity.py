"""How alike two texts are by their vectors, on a scale that holds for any embedding model."""

import base64
from dataclasses import dataclass

import numpy as np

from mapae.models.embeddings import Embedder, Matrix

RELATED = 0.3
"""The closeness from which a text that shares no word with the query is still a find."""

# Unrelated texts score 0.1 with one model and 0.75 with another. These show which it is.
_UNRELATED = (
    "펭귄은 남극의 얼음 위에서 알을 품는다.",
    "토성의 고리는 얼음 조각으로 이루어져 있다.",
    "첼로는 활로 줄을 켜서 소리를 낸다.",
    "Basalt forms when lava cools quickly.",
)


@dataclass(frozen=True)
class EmbeddedQuery:
    vector: Matrix
    baseline: float

    def closeness(self, cosine: float) -> float:
        """0 for an unrelated text, and 1 for the query itself."""
        return max(cosine - self.baseline, 0) / max(1 - self.baseline, 0.01)


class Similarity:
    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        self._unrelated: Matrix | None = None

    async def query(self, text: str) -> EmbeddedQuery:
        [vector] = await self.embedder.embed([text])
        if self._unrelated is None or self._unrelated.shape[1] != len(vector):
            self._unrelated = await self.embedder.embed(_UNRELATED)
        return EmbeddedQuery(vector, float((self._unrelated @ vector).mean()))


def packed(vectors: Matrix) -> str:
    return base64.b64encode(vectors.astype("<f2").tobytes()).decode()


def unpacked(text: str, rows: int = 1) -> Matrix:
    return np.frombuffer(base64.b64decode(text), "<f2").astype(np.float32).reshape(rows, -1)
