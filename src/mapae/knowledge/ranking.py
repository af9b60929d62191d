"""One search: hybrid where it can be, else keywords, else the table of contents."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from mapae.knowledge import keywords
from mapae.knowledge.articles import mentions
from mapae.knowledge.collection import Collection
from mapae.knowledge.meaning import RELATED, Meaning
from mapae.knowledge.results import Results
from mapae.knowledge.splitting import Piece, names_of
from mapae.knowledge.vectors import VectorError
from mapae.models.base import ModelError
from mapae.models.embeddings import Reranker

CANDIDATES = 200
RERANKED = 30
MEANING_SHARE = 0.4
WEAKEST = 0.35
"""A hit has at least this share of the best one's score."""
CONTENTS_ENTRIES = 40


class Spot(NamedTuple):
    collection: int
    position: int


class Search:
    def __init__(self, collections: Sequence[Collection], query: str) -> None:
        self._collections, self._query = collections, query
        self._indexes = [collection.index for collection in collections]
        self._faults: list[str] = []

    async def run(self, top: int, meaning: Meaning | None, reranker: Reranker | None) -> Results:
        closeness = await self._closeness(meaning) if meaning else None
        named, ranked = await asyncio.to_thread(self._rank, closeness or {})
        spots = list(dict.fromkeys([*named, *ranked]))[: max(top, RERANKED * bool(reranker))]
        found = {
            spot: piece
            for spot, piece in zip(spots, await self._pieces(spots), strict=True)
            if spot in named
            or (closeness or {}).get(spot, 0) >= RELATED
            or keywords.is_about(piece.whole, self._query)
        }
        if not found:
            return Results(tier="contents", contents=self._contents(), faults=self._faults)
        others = [piece for spot, piece in found.items() if spot not in named]
        better = await self._reranked(reranker, others) if reranker and others else []
        hits = [piece for spot, piece in found.items() if spot in named] + (better or others)
        tier = "hybrid" if closeness else "keywords"
        return Results(tier=tier, reranked=bool(better), hits=hits[:top], faults=self._faults)

    async def _closeness(self, meaning: Meaning) -> dict[Spot, float] | None:
        """Nothing, unless every collection's vectors are complete and answer."""
        closeness: dict[Spot, float] = {}
        try:
            self._check_vectors()
            query = await meaning.query(self._query)
            for number, collection in enumerate(self._collections):
                assert collection.vectors
                try:
                    cosines = await collection.vectors.nearest(query.vector, CANDIDATES)
                except (VectorError, KeyError) as error:
                    collection.vectors_failed(error)
                    break
                closeness |= {Spot(number, n): query.closeness(c) for n, c in cosines.items()}
            self._check_vectors()
        except (ModelError, VectorError) as error:
            self._faults.append(str(error))
            return None
        return closeness

    def _check_vectors(self) -> None:
        for collection, index in zip(self._collections, self._indexes, strict=True):
            if collection.embedded is not index:
                raise VectorError(collection.fault or f"{collection.name} is being embedded.")

    def _rank(self, closeness: dict[Spot, float]) -> tuple[list[Spot], list[Spot]]:
        """The articles that the query names, and all else, each with the best first."""
        scores = keywords.scores([index.keywords for index in self._indexes], self._query)
        spots = [
            Spot(number, position)
            for number, found in enumerate(scores)
            for position in keywords.best(found, CANDIDATES)
        ]
        highest = max((float(scores[n][position]) for n, position in spots), default=1)

        def score(spot: Spot) -> float:
            by_words = float(scores[spot.collection][spot.position]) / highest
            return (1 - MEANING_SHARE) * by_words + MEANING_SHARE * closeness.get(spot, 0)

        ranked = sorted(dict.fromkeys([*spots, *closeness]), key=score, reverse=True)
        least = WEAKEST * score(ranked[0]) if ranked else 0
        named = sorted(self._named(), key=score, reverse=True)[:CANDIDATES]
        return named, [s for s in ranked if score(s) >= least or closeness.get(s, 0) >= RELATED]

    def _named(self) -> list[Spot]:
        cited = list(dict.fromkeys(mentions(self._query)))[:10]
        documents = [d for index in self._indexes for d in index.documents] if cited else []
        names = [names_of(document.source, document.title) for document in documents]
        spots = []
        for mention in cited:
            meant = {documents[n].key for n in mention.documents(names)}
            spots += [
                Spot(number, position)
                for number, index in enumerate(self._indexes)
                for position in index.articles.get(mention.article, ())
                if index.place(position)[0].key in meant
            ]
        return list(dict.fromkeys(spots))

    async def _pieces(self, spots: list[Spot]) -> list[Piece]:
        pieces: dict[Spot, Piece] = {}
        for number in {spot.collection for spot in spots}:
            own = [spot for spot in spots if spot.collection == number]
            places = [self._indexes[number].place(spot.position) for spot in own]
            pieces |= zip(own, await self._collections[number].store.pieces(places), strict=True)
        return [pieces[spot] for spot in spots]

    async def _reranked(self, reranker: Reranker, pieces: list[Piece]) -> list[Piece]:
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
