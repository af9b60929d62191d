"""Runs one search and ranks its results.

It uses hybrid search if vectors are available, and keywords otherwise. If nothing matches, it
returns a table of contents.
"""

import asyncio
import re
from collections.abc import Callable, Container, Sequence
from typing import Literal, NamedTuple, Protocol

from mapae.knowledge.indexing.chunking import Chunk, document_names
from mapae.knowledge.indexing.index import CollectionIndex, text_to_index
from mapae.knowledge.indexing.store import ChunkSource
from mapae.knowledge.law_articles import find_mentions, without_mentions
from mapae.knowledge.search import bm25
from mapae.knowledge.search.proximity import proximity
from mapae.knowledge.search.similarity import MIN_SIMILARITY, Similarity
from mapae.knowledge.search.tokenizer import terms
from mapae.knowledge.vectors import VectorError, VectorIndex
from mapae.models.base import ModelError
from mapae.models.embeddings import Reranker
from mapae.values import Frozen, JsonObject

MAX_NEAREST = 200
MAX_CANDIDATES = 30
SIMILARITY_WEIGHT = 0.3
PROXIMITY_WEIGHT = 3
MIN_RELATIVE_SCORE = 0.35
"""A hit must score at least this fraction of the best score."""
CONTENTS_ENTRIES = 40
NOTHING_FOUND = "Nothing in the documents matches. Say so, or search with other words."

_REPEALED = re.compile(r"(삭제|생략)\.? ?(<[^<>]*>)?")
"""A repealed article. It has no content, but its vector is close to almost any query's."""


class SearchResults(Frozen):
    tier: Literal["hybrid", "keywords", "contents"]
    hits: list[Chunk] = []
    reranked: bool = False
    contents: list[str] = []
    """An outline of the documents, given when there are no hits."""
    faults: list[str] = []
    """The errors that prevented embedding search or reranking."""

    def for_model(
        self,
        mask: Callable[[str, str], str] = lambda kind, value: f"[{kind}]",
        restricted: Container[str] = (),
    ) -> JsonObject:
        """Return a compact tool result. `mask` returns the placeholder for a kind and value."""
        if not self.hits:
            return {"tier": self.tier, "message": NOTHING_FOUND, "contents": self.contents}
        passages = [_passage(p, mask, p.collection in restricted) for p in self.hits]
        return {"tier": self.tier, "passages": passages}


def _passage(chunk: Chunk, mask: Callable[[str, str], str], is_restricted: bool) -> JsonObject:
    fields = chunk.model_dump(include={"source", "title", "section", "page", "text"})
    fields |= {"text": chunk.filled(mask), "restricted": is_restricted and bool(chunk.values)}
    fields["title"] = "" if chunk.title in chunk.source else chunk.title
    return {name: value for name, value in fields.items() if value}


class Searchable(Protocol):
    """A collection, or a conversation's attached documents."""

    @property
    def index(self) -> CollectionIndex: ...

    @property
    def store(self) -> ChunkSource: ...

    @property
    def embedding(self) -> VectorIndex | None: ...


class ChunkPosition(NamedTuple):
    collection: int
    position: int


class Candidate(NamedTuple):
    chunk: Chunk
    score: float
    relevance: float
    named: bool
    """The query refers to this article by its number."""


class Search:
    def __init__(self, collections: Sequence[Searchable], query: str) -> None:
        self._collections, self._query = collections, query
        self._indexes = [collection.index for collection in collections]
        self._query_terms = set(terms(query))
        self._faults: list[str] = []

    async def run(
        self, top: int, similarity: Similarity | None, reranker: Reranker | None
    ) -> SearchResults:
        relevance = await self._similarities(similarity) if similarity else None
        found = await self._candidates(relevance or {}, max(top, MAX_CANDIDATES))
        named = [each.chunk for each in found if each.named]
        min_score = MIN_RELATIVE_SCORE * max((each.score for each in found), default=0)
        others = [
            each.chunk
            for each in found
            if not (each.named or _REPEALED.fullmatch(each.chunk.text))
            if each.relevance >= MIN_SIMILARITY
            or (each.score >= min_score and _is_relevant(each.chunk, self._query_terms))
        ]
        if not (named or others):
            return SearchResults(tier="contents", contents=self._contents(), faults=self._faults)
        reranked_hits = await self._rerank(reranker, others) if reranker and others else []
        return SearchResults(
            tier="keywords" if relevance is None else "hybrid",
            hits=[*named, *(reranked_hits or others)][:top],
            reranked=bool(reranked_hits),
            faults=self._faults,
        )

    async def _similarities(self, similarity: Similarity) -> dict[ChunkPosition, float] | None:
        """Return similarities, or None if any vectors are incomplete or unavailable."""
        embedded = [
            (number, collection.embedding, self._indexes[number])
            for number, collection in enumerate(self._collections)
            if collection.embedding
        ]
        try:
            for _, embedding, index in embedded:
                embedding.check(index)  # fail early, without waiting for a server that is down
            query = await similarity.query(self._query)
            return {
                ChunkPosition(number, n): query.relevance(cosine)
                for number, embedding, index in embedded
                for n, cosine in (await embedding.nearest(index, query.vector, MAX_NEAREST)).items()
            }
        except (ModelError, VectorError) as error:
            self._faults.append(str(error))
            return None

    async def _candidates(
        self, relevance: dict[ChunkPosition, float], limit: int
    ) -> list[Candidate]:
        """Select chunks from the index, adjust their scores by their text, and sort best first."""
        indexes = [index.keywords for index in self._indexes]
        scores = await asyncio.to_thread(bm25.scores, indexes, self._query)
        matching = [
            ChunkPosition(n, p)
            for n, found in enumerate(scores)
            for p in bm25.top_positions(found, limit)
        ]
        highest = max((float(scores[n][position]) for n, position in matching), default=1)

        def score(location: ChunkPosition, weight: float = 1) -> float:
            keyword_score = weight * float(scores[location.collection][location.position]) / highest
            vector_score = relevance.get(location, 0)
            return (1 - SIMILARITY_WEIGHT) * keyword_score + SIMILARITY_WEIGHT * vector_score

        named, rest = (
            sorted(dict.fromkeys(locations), key=score, reverse=True)[:limit]
            for locations in (self._named_articles(), [*matching, *relevance])
        )
        locations = list(dict.fromkeys([*named, *rest]))
        chunks = await self._chunks(locations)
        weights = await asyncio.to_thread(self._weights, chunks)
        found = [
            Candidate(chunk, score(s, weight), relevance.get(s, 0), s in named)
            for s, chunk, weight in zip(locations, chunks, weights, strict=True)
        ]
        return sorted(found, key=lambda candidate: -candidate.score)

    def _weights(self, chunks: list[Chunk]) -> list[float]:
        """Return the factor by which each chunk's text changes its keyword score."""
        weights = [_weight(chunk, self._query_terms) for chunk in chunks]
        # Proximity ranks articles worse, since people ask about a law in words of their own.
        if sum(bool(chunk.article) for chunk in chunks) * 2 >= len(chunks):
            return weights
        indexes = [index.keywords for index in self._indexes]
        closeness = proximity(indexes, self._query, list(map(text_to_index, chunks)))
        boosts = [1 + PROXIMITY_WEIGHT * each for each in closeness]
        return [w * boost / max(boosts) for w, boost in zip(weights, boosts, strict=True)]

    def _named_articles(self) -> list[ChunkPosition]:
        """Return the chunks of the articles that the query refers to by number."""
        cited = list(dict.fromkeys(find_mentions(self._query)))[:10]
        documents = [d for index in self._indexes for d in index.documents] if cited else []
        names = [document_names(document.source, document.title) for document in documents]
        locations = []
        for mention in cited:
            document_keys = {documents[n].key for n in mention.documents(names)}
            locations += [
                ChunkPosition(number, position)
                for number, index in enumerate(self._indexes)
                for position in index.article(mention.article)
                if index.chunk_ref(position)[0].key in document_keys
            ]
        return locations

    async def _chunks(self, locations: list[ChunkPosition]) -> list[Chunk]:
        chunks: dict[ChunkPosition, Chunk] = {}
        for number in {location.collection for location in locations}:
            in_collection = [location for location in locations if location.collection == number]
            refs = [
                self._indexes[number].chunk_ref(location.position) for location in in_collection
            ]
            chunks |= zip(
                in_collection, await self._collections[number].store.chunks(refs), strict=True
            )
        return [chunks[location] for location in locations]

    async def _rerank(self, reranker: Reranker, chunks: list[Chunk]) -> list[Chunk]:
        try:
            scores = await reranker.scores(self._query, [chunk.whole for chunk in chunks])
        except ModelError as error:
            self._faults.append(str(error))
            return []
        return [chunks[n] for n in sorted(range(len(chunks)), key=lambda n: -scores[n])]

    def _contents(self) -> list[str]:
        documents = [d for index in self._indexes for d in index.documents if d.pieces]
        each = CONTENTS_ENTRIES // max(len(documents), 1)
        lines = [
            f"{d.source}: {', '.join(d.outline[:each] or [d.title])}"
            + ", …" * (len(d.outline) > each > 0)
            for d in documents[:CONTENTS_ENTRIES]
        ]
        more = len(documents) - len(lines)
        return lines + [f"and {more:,} more files"] * (more > 0)


def _is_relevant(chunk: Chunk, query_terms: set[str]) -> bool:
    """Reject a long chunk that shares only one term with a long query."""
    body, heading = set(terms(chunk.text)), set(terms(f"{chunk.title} {chunk.section}"))
    is_enough = len(query_terms) <= 3 or len(body) <= 30
    return bool(heading & query_terms) or len(body & query_terms) >= (1 if is_enough else 2)


def _weight(chunk: Chunk, query_terms: set[str]) -> float:
    """Boost a chunk whose heading is in the query, and demote supplementary provisions (부칙)."""
    heading = set(terms(without_mentions(chunk.heading)))
    is_addendum = chunk.section.startswith("부칙") and "부칙" not in query_terms
    return (1 + len(heading & query_terms) / max(len(heading), 1) / 2) * (0.7 if is_addendum else 1)
