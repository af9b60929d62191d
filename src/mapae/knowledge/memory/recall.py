"""Which of a user's entries fit a text: those that share a word, or are close in meaning."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mapae.journal.journal import Journal
from mapae.knowledge.indexing.chunking import Scrub
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.store import (
    StoredEntry,
    UserMemory,
    read_memory,
    update_memory,
    without_values,
)
from mapae.knowledge.search.bm25 import BM25Index
from mapae.knowledge.search.tokenizer import terms
from mapae.models.base import ModelError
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
    scrub: Scrub
    meaning: "Callable[[], Similarity | None]"

    async def best(
        self, user: User, query: str, personal: Mapping[str, str], top: int
    ) -> list[StoredEntry]:
        """`personal` has the values in the query that must not be embedded."""
        slots = (await read_memory(self.journal, user)).newest_first()
        scores = _by_words(slots, query, top)
        if slots and (meaning := self.meaning()):
            from mapae.knowledge.search.similarity import RELATED

            kinds = {real: kind for slot in slots for real, kind in slot.personal.items()}
            query = without_values(query, {**kinds, **personal})
            with suppress(ModelError):
                for n, close in enumerate(await self._closeness(user, slots, query, meaning)):
                    if n in scores or close >= RELATED:
                        scores[n] = scores.get(n, 0) + close
        return [slots[n] for n in sorted(scores, key=lambda n: -scores[n])[:top]]

    async def _closeness(
        self, user: User, slots: list[StoredEntry], text: str, meaning: "Similarity"
    ) -> list[float]:
        """An entry is embedded when it is first needed, so that writing one needs no server."""
        from mapae.knowledge.search.similarity import packed, unpacked

        query = await meaning.query(self.scrub(text)[-2000:])
        model = f"{meaning.embedder.identity} {len(query.vector)}"
        if lacking := [slot for slot in slots if slot.model != model]:
            texts = [
                self.scrub(f"{e.topic}: {e.value}") for e in map(StoredEntry.redacted, lacking)
            ]
            for slot, row in zip(lacking, await meaning.embedder.embed(texts), strict=True):
                slot.model, slot.vector = model, packed(row)

            def keep(book: UserMemory) -> None:
                for slot in lacking:
                    kept = book.slots.get(match_key(slot.entry.topic))
                    if kept and kept.entry == slot.entry:
                        kept.model, kept.vector = slot.model, slot.vector

            await update_memory(self.journal, user, keep)
        return [query.closeness(float(unpacked(s.vector)[0] @ query.vector)) for s in slots]


def _by_words(slots: list[StoredEntry], query: str, top: int) -> dict[int, float]:
    """Up to a half, by position. Where no word is shared, BM25's library is not even loaded."""
    texts = [f"{slot.entry.topic} {slot.entry.value}" for slot in slots]
    wanted = set(terms(query)) if slots else set()
    if not any(wanted.intersection(terms(text)) for text in texts):
        return {}
    found = BM25Index(texts).search(query, top)
    return {n: score / found[0][1] / 2 for n, score in found}
