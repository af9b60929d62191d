"""A searchable snapshot of a collection. Chunks are identified by their position in it."""

import asyncio
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, count
from typing import NamedTuple, Self

from mapae.journal.kv_store import BATCH
from mapae.knowledge.indexing.chunking import Chunk
from mapae.knowledge.indexing.store import (
    ChunkRef,
    ChunkSource,
    CollectionStore,
    Document,
    EncryptedFileCache,
)
from mapae.knowledge.search.bm25 import BM25Index, TermCounts

CACHE_VERSION = "term counts"
Progress = Callable[[int, int], None]

_AMENDMENT_NOTE = re.compile(r"[<\[](?:전문|본조|제목)?(?:개정|신설) [^<>\[\]]*[>\]]")


MAX_OUTDATED = 0.1
"""The cached index is rebuilt once this fraction of chunks has been added or removed since."""
MAX_SEGMENTS = 16


class Segment(NamedTuple):
    """The index of some documents. It never changes, so it may include some that were removed."""

    documents: dict[str, int]
    """The number of chunks of each document, by its key."""
    counts: TermCounts
    articles: dict[str, list[int]]

    @classmethod
    async def build(cls, documents: list[Document], store: ChunkSource, progress: Progress) -> Self:
        refs = [chunk_ref for document in documents for chunk_ref in document.refs()]
        texts: list[str] = []
        articles = defaultdict(list)
        for start in range(0, len(refs), BATCH):
            for chunk in await store.chunks(refs[start : start + BATCH]):
                if chunk.article:
                    articles[chunk.article].append(len(texts))
                texts.append(text_to_index(chunk))
            progress(len(texts), len(refs))
        counts = await asyncio.to_thread(TermCounts.of, texts)
        return cls({document.key: document.pieces for document in documents}, counts, articles)

    @classmethod
    def load(cls, cache: EncryptedFileCache) -> list[Self]:
        if not (saved := cache.load(CACHE_VERSION)):
            return []
        (documents, vocabulary, articles), arrays = saved
        return [cls(documents, TermCounts(dict(zip(vocabulary, count())), *arrays), articles)]

    def save(self, cache: EncryptedFileCache) -> None:
        header = [self.documents, list(self.counts.columns), self.articles]
        cache.save(CACHE_VERSION, header, self.counts[1:])


class CollectionIndex:
    """One large segment, which is cached on disk, and small ones for the changes since."""

    def __init__(self, documents: list[Document], segments: list[Segment]) -> None:
        import numpy as np

        self.documents, self._segments = documents, segments
        starts = dict(zip((document.key for document in documents), self.starts, strict=False))
        self._positions = []
        for segment in segments:
            positions, offset = np.full(len(segment.counts.lengths), -1), 0
            for key, chunks in segment.documents.items():
                if (start := starts.pop(key, None)) is not None:
                    positions[offset : offset + chunks] = np.arange(start, start + chunks)
                offset += chunks
            self._positions.append(positions)
        self.keywords = BM25Index(
            [(segment.counts, p) for segment, p in zip(segments, self._positions, strict=True)]
        )

    @classmethod
    async def open(
        cls,
        documents: list[Document],
        store: CollectionStore,
        previous: "CollectionIndex | None",
        progress: Progress,
    ) -> Self:
        """Index the documents that neither `previous` nor the cache has."""
        if previous:
            segments = previous._segments[: 1 if len(previous._segments) > MAX_SEGMENTS else None]
        else:
            segments = await asyncio.to_thread(Segment.load, store.index_cache)
        current = {document.key: document.pieces for document in documents}
        cached = segments[0].documents if segments else {}
        outdated = sum(chunks for _, chunks in current.items() ^ cached.items())
        if not segments or outdated > MAX_OUTDATED * sum(current.values()):
            whole = await Segment.build(documents, store, progress)
            await asyncio.to_thread(whole.save, store.index_cache)
            segments = [whole]
        elif new := [d for d in documents if not any(d.key in s.documents for s in segments)]:
            segments = [*segments, await Segment.build(new, store, progress)]
        return await asyncio.to_thread(cls, documents, segments)

    def article(self, label: str) -> list[int]:
        """Return the positions of the chunks of every article with this label."""
        found = (
            int(positions[n])
            for segment, positions in zip(self._segments, self._positions, strict=True)
            for n in segment.articles.get(label, ())
        )
        return sorted(position for position in found if position >= 0)

    @cached_property
    def starts(self) -> Sequence[int]:
        """The position of each document's first chunk."""
        return list(accumulate((document.pieces for document in self.documents), initial=0))

    def chunk_ref(self, position: int) -> ChunkRef:
        number = bisect_right(self.starts, position) - 1
        return self.documents[number], position - self.starts[number]


def text_to_index(chunk: Chunk) -> str:
    """Return the text to index. The heading counts twice, and amendment dates are removed."""
    return _AMENDMENT_NOTE.sub("", f"{chunk.heading} {chunk.whole}")
