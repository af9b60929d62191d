"""The one BM25: English words by their stems, and Hangul by bigrams, so 휴가 finds 휴가를."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

_RUNS = re.compile(r"[가-힣]+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_a-zA-Z가-힣]+")


def terms(text: str) -> list[str]:
    found = []
    for run in _RUNS.findall(unicodedata.normalize("NFKC", text)):
        if run.isascii():
            found.append(_stem(run.lower()))
        else:
            found += [run[n : n + 2].lower() for n in range(max(len(run) - 1, 1))]
    return found


class Keywords:
    def __init__(self, texts: Iterable[str]) -> None:
        import bm25s

        self._index = bm25s.BM25()
        self._index.index([terms(text) or [""] for text in texts], show_progress=False)

    def search(self, query: str, top: int) -> list[tuple[int, float]]:
        """Positions and scores, the best first. A text that shares no term is left out."""
        known = [term for term in dict.fromkeys(terms(query)) if term in self._index.vocab_dict]
        if not known:
            return []
        scores = self._index.get_scores(known)
        best = (-scores).argsort(kind="stable")[:top]
        return [(int(n), float(scores[n])) for n in best if scores[n] > 0]


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    return str(_stemmer().stemWord(word))


def _stemmer() -> Any:
    from snowballstemmer.english_stemmer import EnglishStemmer

    return EnglishStemmer()
