"""Scores how closely a text keeps a query's words together, which BM25 ignores."""

from collections.abc import Sequence
from itertools import pairwise

from mapae.knowledge.search.bm25 import BM25Index, rarity
from mapae.knowledge.search.tokenizer import terms

WINDOW_TERMS = 48
"""About two sentences."""


def proximity(indexes: Sequence[BM25Index], query: str, texts: Sequence[str]) -> list[float]:
    """Return a score from 0 to 2 for each text, with rare terms counting more.

    It adds the share of the query's terms in the text's best window to the share of the query's
    adjacent pairs that are adjacent in the text too.
    """
    asked = terms(query)
    weights = {term: rarity(indexes, term) for term in set(asked)}
    pairs = {pair: max(map(weights.__getitem__, pair)) for pair in pairwise(asked)}
    all_terms, all_pairs = sum(weights.values()) or 1, sum(pairs.values()) or 1

    def score(found: list[str]) -> float:
        starts = range(0, max(len(found) - WINDOW_TERMS // 2, 1), WINDOW_TERMS // 4)
        windows = (weights.keys() & found[start : start + WINDOW_TERMS] for start in starts)
        best = max(sum(map(weights.__getitem__, sorted(window))) for window in windows)
        adjacent = sum(pairs[pair] for pair in sorted(pairs.keys() & pairwise(found)))
        return best / all_terms + adjacent / all_pairs

    return [score(terms(text)) for text in texts]
