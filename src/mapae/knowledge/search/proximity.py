"""Scores how closely a text keeps a query's words together, which BM25 ignores."""

import re
from collections.abc import Sequence
from itertools import pairwise

from mapae.knowledge.search.bm25 import BM25Index, rarity
from mapae.knowledge.search.tokenizer import terms

WINDOW_TERMS = 48
"""About two sentences."""
SPELLING_WEIGHT = 1.5
MAX_PHRASE_CHARACTERS = 1000


def proximity(indexes: Sequence[BM25Index], query: str, texts: Sequence[str]) -> list[float]:
    """Return a score for each text, which adds three shares of the query that the text has.

    They are its terms in the text's best window, its adjacent pairs of terms, and its runs of three
    letters. In the first two, rare terms count more.
    """
    asked = terms(query)
    weights = {term: rarity(indexes, term) for term in set(asked)}
    pairs = {pair: max(map(weights.__getitem__, pair)) for pair in pairwise(asked)}
    all_terms, all_pairs = sum(weights.values()) or 1, sum(pairs.values()) or 1

    letters = _letters(query[:MAX_PHRASE_CHARACTERS])
    runs = {letters[n : n + 3] for n in range(len(letters) - 2)}

    def score(text: str) -> float:
        found, spelling = terms(text), _letters(text)
        starts = range(0, max(len(found) - WINDOW_TERMS // 2, 1), WINDOW_TERMS // 4)
        windows = (weights.keys() & found[start : start + WINDOW_TERMS] for start in starts)
        best = max(sum(map(weights.__getitem__, sorted(window))) for window in windows)
        adjacent = sum(pairs[pair] for pair in sorted(pairs.keys() & pairwise(found)))
        same = sum(run in spelling for run in runs) / max(len(runs), 1)
        return best / all_terms + adjacent / all_pairs + SPELLING_WEIGHT * same

    return list(map(score, texts))


def _letters(text: str) -> str:
    """Drop spaces too, since Korean writers differ on where they go."""
    return re.sub(r"\W", "", text).lower()
