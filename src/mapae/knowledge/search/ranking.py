"""One search: hybrid where it can be, else keywords, else the table of contents."""

import asyncio
import re
from collections.abc import Callable, Container, Sequence
from typing import Literal, NamedTuple

from mapae.knowledge.indexing.chunking import Chunk, names_of
from mapae.knowledge.indexing.collection import Collection
from mapae.knowledge.law_articles import mentions, without_mentions
from mapae.knowledge.search import bm25
from mapae.knowledge.search.similarity import RELATED, Similarity
from mapae.knowledge.search.tokenizer import terms
from mapae.knowledge.vectors import VectorError
from mapae.models.base import ModelError
from mapae.models.embeddings import Reranker
from mapae.values import Frozen, JsonObject

NEAREST = 200
READ_CLOSELY = 30
MEANING_SHARE = 0.3
WEAKEST = 0.35
"""A hit has at least this share of the best one's score."""
CONTENTS_ENTRIES = 40
NOTHING_FOUND = "Nothing in the documents matches. Say so, or search with other words."

_REPEALED = re.compile(r"(삭제|생략)\.? ?(<[^<>]*>)?")
"""Such an article says nothing, yet its vector is close to almost any query's."""


class SearchResults(Frozen):
    tier: Literal["hybrid", "keywords", "contents"]
    hits: list[Chunk] = []
    reranked: bool = False
    contents: list[str] = []
    """In place of hits: what the documents are about."""
    faults: list[str] = []
    """Why a better tier was not used."""

    def for_model(
        self,
        mask: Callable[[str, str], str] = lambda kind, value: f"[{kind}]",
        restricted: Container[str] = (),
    ) -> JsonObject:
        """As few tokens as will do. `mask` gives the placeholder for a kind and a value."""
        if not self.hits:
            return {"tier": self.tier, "message": NOTHING_FOUND, "contents": self.contents}
        passages = [_passage(p, mask, p.collection in restricted) for p in self.hits]
        return {"tier": self.tier, "passages": passages}


def _passage(piece: Chunk, mask: Callable[[str, str], str], is_restricted: bool) -> JsonObject:
    fields = piece.model_dump(include={"source", "title", "section", "page", "text"})
    fields |= {"text": piece.filled(mask), "restricted": is_restricted and bool(piece.values)}
    fields["title"] = "" if piece.title in piece.source else piece.title
    return {name: value for name, value in fields.items() if value}


class ChunkPosition(NamedTuple):
    collection: int
    position: int


class Candidate(NamedTuple):
    piece: Chunk
    score: float
    closeness: float
    named: bool
    """The query asks for this article by its number."""


class Search:
    def __init__(self, collections: Sequence[Collection], query: str) -> None:
        self._collections, self._query = collections, query
        self._indexes = [collection.index for collection in collections]
        self._asked = set(terms(query))
        self._faults: list[str] = []

    async def run(
        self, top: int, meaning: Similarity | None, reranker: Reranker | None
    ) -> SearchResults:
        closeness = await self._closeness(meaning) if meaning else None
        found = await self._candidates(closeness or {}, max(top, READ_CLOSELY))
        named = [each.piece for each in found if each.named]
        least = WEAKEST * max((each.score for each in found), default=0)
        others = [
            each.piece
            for each in found
            if not (each.named or _REPEALED.fullmatch(each.piece.text))
            if each.closeness >= RELATED
            or (each.score >= least and _is_about(each.piece, self._asked))
        ]
        if not (named or others):
            return SearchResults(tier="contents", contents=self._contents(), faults=self._faults)
        better = await self._reranked(reranker, others) if reranker and others else []
        return SearchResults(
            tier="keywords" if closeness is None else "hybrid",
            hits=[*named, *(better or others)][:top],
            reranked=bool(better),
            faults=self._faults,
        )

    async def _closeness(self, meaning: Similarity) -> dict[ChunkPosition, float] | None:
        """Nothing, unless every collection's vectors are complete and answer."""
        embedded = [
            (number, collection.embedding, self._indexes[number])
            for number, collection in enumerate(self._collections)
            if collection.embedding
        ]
        try:
            for _, embedding, index in embedded:
                embedding.check(index)  # before a server that is down is waited for again
            query = await meaning.query(self._query)
            return {
                ChunkPosition(number, n): query.closeness(cosine)
                for number, embedding, index in embedded
                for n, cosine in (await embedding.nearest(index, query.vector, NEAREST)).items()
            }
        except (ModelError, VectorError) as error:
            self._faults.append(str(error))
            return None

    async def _candidates(
        self, closeness: dict[ChunkPosition, float], most: int
    ) -> list[Candidate]:
        """The index picks them. Then their own text adjusts their scores. The best come first."""
        indexes = [index.keywords for index in self._indexes]
        scores = await asyncio.to_thread(bm25.scores, indexes, self._query)
        matching = [
            ChunkPosition(n, p) for n, found in enumerate(scores) for p in bm25.best(found, most)
        ]
        highest = max((float(scores[n][position]) for n, position in matching), default=1)

        def score(spot: ChunkPosition, weight: float = 1) -> float:
            by_words = weight * float(scores[spot.collection][spot.position]) / highest
            return (1 - MEANING_SHARE) * by_words + MEANING_SHARE * closeness.get(spot, 0)

        named, rest = (
            sorted(dict.fromkeys(spots), key=score, reverse=True)[:most]
            for spots in (self._named(), [*matching, *closeness])
        )
        spots = list(dict.fromkeys([*named, *rest]))
        found = [
            Candidate(piece, score(s, _weight(piece, self._asked)), closeness.get(s, 0), s in named)
            for s, piece in zip(spots, await self._pieces(spots), strict=True)
        ]
        return sorted(found, key=lambda candidate: -candidate.score)

    def _named(self) -> list[ChunkPosition]:
        cited = list(dict.fromkeys(mentions(self._query)))[:10]
        documents = [d for index in self._indexes for d in index.documents] if cited else []
        names = [names_of(document.source, document.title) for document in documents]
        spots = []
        for mention in cited:
            meant = {documents[n].key for n in mention.documents(names)}
            spots += [
                ChunkPosition(number, position)
                for number, index in enumerate(self._indexes)
                for position in index.articles.get(mention.article, ())
                if index.place(position)[0].key in meant
            ]
        return spots

    async def _pieces(self, spots: list[ChunkPosition]) -> list[Chunk]:
        pieces: dict[ChunkPosition, Chunk] = {}
        for number in {spot.collection for spot in spots}:
            own = [spot for spot in spots if spot.collection == number]
            places = [self._indexes[number].place(spot.position) for spot in own]
            pieces |= zip(own, await self._collections[number].store.pieces(places), strict=True)
        return [pieces[spot] for spot in spots]

    async def _reranked(self, reranker: Reranker, pieces: list[Chunk]) -> list[Chunk]:
        try:
            scores = await reranker.scores(self._query, [piece.whole for piece in pieces])
        except ModelError as error:
            self._faults.append(str(error))
            return []
        return [pieces[n] for n in sorted(range(len(pieces)), key=lambda n: -scores[n])]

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


def _is_about(piece: Chunk, asked: set[str]) -> bool:
    """One word of many, somewhere in a long text, is no find."""
    body, heading = set(terms(piece.text)), set(terms(f"{piece.title} {piece.section}"))
    is_enough = len(asked) <= 3 or len(body) <= 30
    return bool(heading & asked) or len(body & asked) >= (1 if is_enough else 2)


def _weight(piece: Chunk, asked: set[str]) -> float:
    """More where the query holds the piece's whole heading, and less for a transitional rule."""
    heading = set(terms(without_mentions(piece.heading)))
    is_addendum = piece.section.startswith("부칙") and "부칙" not in asked
    return (1 + len(heading & asked) / max(len(heading), 1) / 2) * (0.7 if is_addendum else 1)
