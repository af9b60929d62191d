"""Stores a conversation's long documents as chunks, and searches them as a collection is."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from mapae.knowledge.indexing.chunking import Chunk
from mapae.knowledge.indexing.collection import outline
from mapae.knowledge.indexing.index import CollectionIndex, Segment
from mapae.knowledge.indexing.store import ChunkRef, Document
from mapae.knowledge.search.ranking import Search, SearchResults
from mapae.tables.store import TableStore

MEDIA_TYPE = "application/vnd.mapae.chunks+jsonl"
MAX_HITS = 4


async def store_document(store: TableStore, chunks: Sequence[Chunk]) -> str:
    """Store a document with the conversation, and return its id."""

    def encode() -> bytes:
        return "\n".join(chunk.model_dump_json(exclude_defaults=True) for chunk in chunks).encode()

    return (await store.add_file(chunks[0].source, MEDIA_TYPE, await asyncio.to_thread(encode))).id


class _Chunks(dict[str, list[Chunk]]):
    async def chunks(self, refs: Sequence[ChunkRef]) -> list[Chunk]:
        return [self[document.key][number] for document, number in refs]


@dataclass
class _InMemoryCollection:
    index: CollectionIndex
    store: _Chunks
    embedding: None = None


class AttachedDocuments:
    """The documents with these ids. They are loaded and indexed on first use."""

    def __init__(self, store: TableStore, ids: Sequence[str]) -> None:
        self._store, self._ids = store, ids
        self._loaded = _Chunks()
        self._collection: _InMemoryCollection | None = None

    async def by_name(self) -> dict[str, list[Chunk]]:
        """Return each document's chunks. Of two with one name, the later is returned."""
        return {chunks[0].source: chunks for chunks in (await self._load()).values()}

    async def search(self, query: str) -> SearchResults:
        if not self._collection:
            loaded = await self._load()
            documents = [_describe(id, chunks) for id, chunks in loaded.items()]
            segment = await Segment.build(documents, loaded, lambda done, total: None)
            self._collection = _InMemoryCollection(CollectionIndex(documents, [segment]), loaded)
        return await Search([self._collection], query).run(MAX_HITS, None, None)

    async def _load(self) -> _Chunks:
        for id in self._ids:
            if id not in self._loaded:
                file = await self._store.load_file(id)
                self._loaded[id] = await asyncio.to_thread(_decode, file.data)
        return self._loaded


def _decode(data: bytes) -> list[Chunk]:
    return [Chunk.model_validate_json(line) for line in data.split(b"\n")]


def _describe(id: str, chunks: list[Chunk]) -> Document:
    names = {"source": chunks[0].source, "title": chunks[0].title}
    return Document(key=id, collection="", **names, outline=outline(chunks), pieces=len(chunks))
