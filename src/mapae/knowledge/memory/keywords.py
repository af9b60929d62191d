"""The keyword index of a user's memory. After a change, only the new entries are indexed."""

from mapae.knowledge.memory.store import Entry
from mapae.knowledge.search.bm25 import BM25Index, TermCounts

MAX_OUTDATED = 0.1
"""All entries are indexed again once this fraction has been added or removed."""


class KeywordIndex:
    def __init__(self, entries: list[Entry], previous: "KeywordIndex | None") -> None:
        import numpy as np

        self.keys = keys = keys_of(entries)
        self._base: tuple[list[int], TermCounts]
        """The keys and the terms of the entries when they were last all indexed."""
        if previous and len(set(keys) ^ set(previous._base[0])) <= MAX_OUTDATED * len(keys):
            self._base = previous._base
        else:
            self._base = keys, TermCounts.of(map(text_of, entries))
        positions = {key: at for at, key in enumerate(keys)}
        parts = [(self._base[1], np.array([positions.pop(key, -1) for key in self._base[0]]))]
        if added := list(positions.values()):
            parts.append((TermCounts.of(text_of(entries[at]) for at in added), np.array(added)))
        self.search = BM25Index(parts).search


def keys_of(entries: list[Entry]) -> list[int]:
    """Identify entries by hashes, so that an index does not keep a forgotten one's text."""
    return [hash((entry.topic, entry.value)) for entry in entries]


def text_of(entry: Entry) -> str:
    return f"{entry.topic} {entry.value}"
