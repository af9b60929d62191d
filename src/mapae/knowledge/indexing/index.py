"""A searchable snapshot of a collection. Chunks are identified by their position in it."""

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

_AMENDMENT_NOTE = re.compile(r"[<\[](?:전문|본조|제목)?(?:개정|신설) [^<>\[\]]*[>\]]")


@dataclass
class CollectionIndex:
    documents: list[Document]
    keywords: BM25Index
    articles: dict[str, list[int]]
    """The positions of each article's chunks, by the article's label."""

    @classmethod
    async def open(
        cls,
        documents: list[Document],
        store: CollectionStore,
        version: str,
        progress: Callable[[int, int], None],
    ) -> Self:
        """Load the index from the cache if `version` matches, and otherwise build and cache it."""
        if saved := await asyncio.to_thread(store.index_cache.load, version):
            (size, vocabulary, articles), arrays = saved
            return cls(documents, BM25Index.restored(size, vocabulary, arrays), articles)
        refs = [chunk_ref for document in documents for chunk_ref in document.refs()]
        texts: list[str] = []
        articles = defaultdict(list)
        for start in range(0, len(refs), BATCH):
            for chunk in await store.chunks(refs[start : start + BATCH]):
                articles[chunk.article].append(len(texts))
                texts.append(_text_to_index(chunk))
            progress(len(texts), len(refs))
        keywords = await asyncio.to_thread(BM25Index, texts)
        header = [keywords.size, list(keywords.columns), articles]
        await asyncio.to_thread(store.index_cache.save, version, header, keywords.arrays)
        return cls(documents, keywords, articles)

    @cached_property
    def starts(self) -> Sequence[int]:
        """The position of each document's first chunk."""
        return list(accumulate((document.pieces for document in self.documents), initial=0))

    def chunk_ref(self, position: int) -> ChunkRef:
        number = bisect_right(self.starts, position) - 1
        return self.documents[number], position - self.starts[number]


def _text_to_index(chunk: Chunk) -> str:
    """Return the text to index. The heading counts twice, and amendment dates are removed."""
    return _AMENDMENT_NOTE.sub("", f"{chunk.heading} {chunk.whole}")
