"""The BM25 keyword index that is used for documents, memories and tool selection.

It stores term counts and scores them at query time, so that texts can be added and removed without
indexing the others again.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mapae.knowledge.search.tokenizer import terms

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

K1, B = 1.5, 0.75


class TermCounts(NamedTuple):
    """How often each term occurs in each of some texts, as a matrix in compressed column format."""

    columns: dict[str, int]
    starts: "NDArray[Any]"
    texts: "NDArray[Any]"
    counts: "NDArray[Any]"
    lengths: "NDArray[Any]"

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        import numpy as np

        columns: dict[str, int] = defaultdict(count().__next__)
        found, counts, distinct, lengths = (array("i") for _ in range(4))
        for text in texts:
            counted = Counter(terms(text))
            found.extend(map(columns.__getitem__, counted))
            counts.extend(counted.values())
            distinct.append(len(counted))
            lengths.append(counted.total())
        order = np.argsort(found, kind="stable")
        return cls(
            dict(columns),
            np.concatenate([[0], np.bincount(np.asarray(found)).cumsum()]),
            np.repeat(np.arange(len(lengths), dtype=np.int32), distinct)[order],
            np.minimum(counts, 255).astype(np.uint8)[order],
            np.array(lengths),
        )


class BM25Index:
    def __init__(self, parts: "Sequence[tuple[TermCounts, NDArray[Any]]]") -> None:
        """Each part comes with the position of each of its texts, or -1 for a removed one."""
        import numpy as np

        self._parts = parts
        self.size = sum(int((positions >= 0).sum()) for _, positions in parts)
        lengths = np.zeros(self.size + 1, np.float32)  # removed texts land in the last slot
        for counts, positions in parts:
            lengths[positions] = counts.lengths
        lengths = lengths[:-1]
        self.length_penalty = K1 * (1 - B + B * lengths * self.size / max(lengths.sum(), 1))

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        import numpy as np

        counts = TermCounts.of(texts)
        return cls([(counts, np.arange(len(counts.lengths)))])

    def search(self, query: str, top: int) -> list[tuple[int, float]]:
        """Return positions and scores, best first. Texts that share no term are omitted."""
        [found] = scores([self], query)
        return [(n, float(found[n])) for n in top_positions(found, top)]

    def postings(self, term: str) -> "list[tuple[NDArray[Any], NDArray[Any]]]":
        """Return the positions of the texts that have the term, and its count in each."""
        found = []
        for part, positions in self._parts:
            if (column := part.columns.get(term)) is not None:
                span = slice(*part.starts[column : column + 2])
                texts = positions.take(part.texts[span])
                is_kept = texts >= 0
                found.append((texts[is_kept], part.counts[span][is_kept]))
        return found


def scores(indexes: Sequence[BM25Index], query: str) -> "list[NDArray[float32]]":
    """Score every text in each index.

    Term frequencies are combined, so the scores are comparable.
    """
    import numpy as np

    totals = [np.zeros(index.size, np.float32) for index in indexes]
    for term, occurrences in Counter(terms(query)).items():
        postings = [index.postings(term) for index in indexes]
        matching = sum(len(texts) for found in postings for texts, _ in found)
        weight = math.sqrt(occurrences) * _idf(matching, sum(index.size for index in indexes))
        for index, found, total in zip(indexes, postings, totals, strict=True):
            for texts, counts in found:
                np.add.at(total, texts, counts / (counts + index.length_penalty[texts]) * weight)
    return totals


def rarity(indexes: Sequence[BM25Index], term: str) -> float:
    """Return the term's inverse document frequency."""
    matching = sum(len(texts) for index in indexes for texts, _ in index.postings(term))
    return _idf(matching, sum(index.size for index in indexes))


def top_positions(found: "NDArray[float32]", top: int) -> list[int]:
    """Return the positions of the highest positive scores. Ties go to the earlier position."""
    import numpy as np

    cutoff = np.partition(found, -top)[-top] if top < len(found) else 0
    chosen = np.flatnonzero((found >= cutoff) & (found > 0))
    return [int(n) for n in chosen[np.argsort(-found[chosen], kind="stable")[:top]]]


def _idf(matching: int, size: int) -> float:
    return math.log(1 + (size - matching + 0.5) / (matching + 0.5))
