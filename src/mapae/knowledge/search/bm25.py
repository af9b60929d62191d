"""The BM25 keyword index that is used for documents, memories and tool selection."""

import logging
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Self

from mapae.knowledge.search.tokenizer import terms

if TYPE_CHECKING:
    from numpy import float32, generic
    from numpy.typing import NDArray


class BM25Index:
    def __init__(self, texts: Iterable[str]) -> None:
        import bm25s

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # the library sets it to DEBUG
        columns: dict[str, int] = defaultdict(count().__next__)
        rows = [array("i", map(columns.__getitem__, terms(text) or [""])) for text in texts]
        self.size, self.columns = len(rows), dict(columns) or {"": 0}
        index = bm25s.BM25()
        corpus = bm25s.tokenization.Tokenized(rows or [array("i", [0])], self.columns)
        index.index(corpus, create_empty_token=False, show_progress=False)
        self.arrays = [index.scores[name] for name in ("data", "indices", "indptr")]
        """A sparse matrix of texts by terms, in compressed column format."""

    @classmethod
    def restored(cls, size: int, vocabulary: list[str], arrays: "list[NDArray[generic]]") -> Self:
        """Recreate an index from its cached parts."""
        self = cls.__new__(cls)
        self.size, self.columns, self.arrays = size, dict(zip(vocabulary, count())), arrays
        return self

    def search(self, query: str, top: int) -> list[tuple[int, float]]:
        """Return positions and scores, best first. Texts that share no term are omitted."""
        [found] = scores([self], query)
        return [(n, float(found[n])) for n in top_positions(found, top)]

    def postings(self, term: str) -> slice:
        column, starts = self.columns.get(term), self.arrays[2]
        return slice(0, 0) if column is None else slice(*map(int, starts[column : column + 2]))


def scores(indexes: Sequence[BM25Index], query: str) -> "list[NDArray[float32]]":
    """Score every text in each index.

    Term frequencies are combined, so the scores are comparable.
    """
    import numpy as np

    totals = [np.zeros(index.size, np.float32) for index in indexes]
    for term, occurrences in Counter(terms(query)).items():
        spans = [index.postings(term) for index in indexes]
        idf = _idf(sum(s.stop - s.start for s in spans), sum(i.size for i in indexes))
        for index, span, total in zip(indexes, spans, totals, strict=True):
            weight = math.sqrt(occurrences) * idf / _idf(span.stop - span.start, index.size)
            np.add.at(total, index.arrays[1][span], index.arrays[0][span] * weight)
    return totals


def top_positions(found: "NDArray[float32]", top: int) -> list[int]:
    """Return the positions of the highest positive scores. Ties go to the earlier position."""
    import numpy as np

    cutoff = np.partition(found, -top)[-top] if top < len(found) else 0
    chosen = np.flatnonzero((found >= cutoff) & (found > 0))
    return [int(n) for n in chosen[np.argsort(-found[chosen], kind="stable")[:top]]]


def _idf(matching: int, size: int) -> float:
    return math.log(1 + (size - matching + 0.5) / (matching + 0.5))
