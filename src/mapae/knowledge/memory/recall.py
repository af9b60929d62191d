"""Finds the memory entries that are relevant to a text, by keywords and by embeddings."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mapae.journal.journal import Journal
from mapae.knowledge.indexing.chunking import Redactor
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.cache import MemoryCache
from mapae.knowledge.memory.keywords import KeywordIndex, keys_of, text_of
from mapae.knowledge.memory.store import (
    Entry,
    StoredEntry,
    UserMemory,
    read_memory,
    redact_values,
    update_memory,
)
from mapae.knowledge.search.tokenizer import terms
from mapae.models.base import ModelError
from mapae.threads import is_large, offload
from mapae.users import User

if TYPE_CHECKING:
    from mapae.knowledge.search.similarity import Similarity


PREFACE = (
    "[Memory] Noted in earlier conversations, and maybe out of date. "
    "Where the request, a document or a tool result says otherwise, follow that and not this."
)


@dataclass(frozen=True)
class Recall:
    journal: Journal
    redact: Redactor
    similarity: "Callable[[], Similarity | None]"
    _indexes: MemoryCache[KeywordIndex] = field(default_factory=MemoryCache)

    async def best(
        self, user: User, query: str, personal: Mapping[str, str], top: int
    ) -> list[StoredEntry]:
        """Return the most relevant entries.

        `personal` has the query's values that must not be embedded.
        """
        slots = (await read_memory(self.journal, user)).newest_first()
        scores = await self._keyword_scores(user, [slot.entry for slot in slots], query, top)
        if slots and (similarity := self.similarity()):
            from mapae.knowledge.search.similarity import MIN_SIMILARITY

            kinds = {real: kind for slot in slots for real, kind in slot.personal.items()}
            query = redact_values(query, {**kinds, **personal})
            with suppress(ModelError):
                for n, score in enumerate(await self._similarities(user, slots, query, similarity)):
                    if n in scores or score >= MIN_SIMILARITY:
                        scores[n] = scores.get(n, 0) + score
        return [slots[n] for n in sorted(scores, key=lambda n: -scores[n])[:top]]

    async def _keyword_scores(
        self, user: User, entries: list[Entry], query: str, top: int
    ) -> dict[int, float]:
        """Return keyword scores from 0 to 0.5 by position."""
        index = self._indexes.get(key := (user.id, user.tenant))
        if not index or index.keys != keys_of(entries):
            if not (is_large(entries) or _any_matches(entries, query)):
                return {}  # without importing NumPy
            index = await offload(entries, KeywordIndex, entries, index)
        self._indexes.put(key, index, len(entries))
        found = index.search(query, top)
        return {n: score / found[0][1] / 2 for n, score in found}

    async def _similarities(
        self, user: User, slots: list[StoredEntry], text: str, similarity: "Similarity"
    ) -> list[float]:
        """Return each entry's similarity to the text.

        Entries are embedded on first use, so that writing one does not need the embedding server.
        """
        from mapae.knowledge.search.similarity import pack_vectors, unpack_vectors

        query = await similarity.query(self.redact(text)[-2000:])
        model = f"{similarity.embedder.identity} {len(query.vector)}"
        if missing := [slot for slot in slots if slot.model != model]:
            plain = (f"{e.topic}: {e.value}" for e in map(StoredEntry.redacted, missing))
            texts = await offload(missing, lambda: [self.redact(text) for text in plain])
            for slot, row in zip(missing, await similarity.embedder.embed(texts), strict=True):
                slot.model, slot.vector = model, pack_vectors(row)

            def save_vectors(memory: UserMemory) -> None:
                for slot in missing:
                    stored = memory.slots.get(match_key(slot.entry.topic))
                    if stored and stored.entry == slot.entry:
                        stored.model, stored.vector = slot.model, slot.vector

            await update_memory(self.journal, user, save_vectors)
        return [query.relevance(float(unpack_vectors(s.vector)[0] @ query.vector)) for s in slots]


def _any_matches(entries: list[Entry], query: str) -> bool:
    wanted = set(terms(query)) if entries else set()
    return any(wanted.intersection(terms(text_of(entry))) for entry in entries)
