"""One state of a collection, ready to be searched. A piece is known by its position."""

import asyncio
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Self

from mapae.journal.kv_store import BATCH
from mapae.knowledge.indexing.chunking import Chunk
from mapae.knowledge.indexing.store import ChunkRef, CollectionStore, Document
from mapae.knowledge.search.bm25 import BM25Index

_AMENDED = re.compile(r"[<\[](?:전문|본조|제목)?(?:개정|신설) [^<>\[\]]*[>\]]")


@dataclass
class CollectionIndex:
    documents: list[Document]
    keywords: BM25Index
    articles: dict[str, list[int]]
    """The pieces of each article, by its label."""

    @classmethod
    async def open(
        cls,
        documents: list[Document],
        store: CollectionStore,
        stamp: str,
        progress: Callable[[int, int], None],
    ) -> Self:
        if saved := await asyncio.to_thread(store.saved_index.load, stamp):
            (size, vocabulary, articles), arrays = saved
            return cls(documents, BM25Index.restored(size, vocabulary, arrays), articles)
        places = [place for document in documents for place in document.places()]
        texts: list[str] = []
        articles = defaultdict(list)
        for start in range(0, len(places), BATCH):
            for piece in await store.pieces(places[start : start + BATCH]):
                articles[piece.article].append(len(texts))
                texts.append(_searched_text(piece))
            progress(len(texts), len(places))
        keywords = await asyncio.to_thread(BM25Index, texts)
        head = [keywords.size, list(keywords.columns), articles]
        await asyncio.to_thread(store.saved_index.save, stamp, head, keywords.arrays)
        return cls(documents, keywords, articles)

    @cached_property
    def starts(self) -> Sequence[int]:
        return list(accumulate((document.pieces for document in self.documents), initial=0))

    def place(self, position: int) -> ChunkRef:
        number = bisect_right(self.starts, position) - 1
        return self.documents[number], position - self.starts[number]


def _searched_text(piece: Chunk) -> str:
    """Its own heading counts twice, and the dates of its amendments not at all."""
    return _AMENDED.sub("", f"{piece.heading} {piece.whole}")
