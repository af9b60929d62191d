"""`runtime.memory`: what is remembered for one user in one tenant, under that user's own key."""

from collections.abc import Callable, Mapping
from datetime import timedelta, tzinfo
from typing import TYPE_CHECKING, Protocol, get_args

from mapae.errors import UsageError
from mapae.journal.event_values import Note
from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.knowledge.indexing.chunking import Scrub
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.conversation_erasure import withdrawn_from
from mapae.knowledge.memory.recall import PREFACE, Recall
from mapae.knowledge.memory.store import (
    Entry,
    ForgottenValue,
    Kind,
    StoredEntry,
    UserMemory,
    read_memory,
    update_memory,
)
from mapae.users import User
from mapae.values import replace_surrogates

if TYPE_CHECKING:
    from mapae.knowledge.search.similarity import Similarity

__all__ = ["Entry", "Memory"]

DAYS: dict[Kind, int] = {"preference": 730, "fact": 730, "guess": 30}
MAX_DAYS, MAX_TOPIC, MAX_VALUE, MAX_ENTRIES = 3650, 100, 2000, 1000
RECALLED = 5
QUERY_CHARACTERS = 4000
"""Of a longer query, only the end counts."""


class KnownValueSource(Protocol):
    """It knows personal data that a text alone does not give away, such as a field's value."""

    def found(self, text: str, /) -> dict[str, str]: ...
    def learn(self, kinds: Mapping[str, str], /) -> None: ...


class Memory:
    def __init__(
        self,
        journal: Journal,
        scrub: Scrub,
        meaning: "Callable[[], Similarity | None]",
        zone: tzinfo | None,
    ) -> None:
        self.zone = zone
        self._journal, self._recall = journal, Recall(journal, scrub, meaning)

    async def entries(self, user: User, *, real: bool = True) -> list[Entry]:
        """The newest first. Unless `real`, without what their conversations had masked."""
        slots = (await read_memory(self._journal, user)).newest_first()
        return [slot.entry if real else slot.redacted() for slot in slots]

    async def remember(
        self,
        user: User,
        topic: str,
        value: str,
        kind: Kind = "fact",
        source: str = "user",
        days: int | None = None,
        conversation: str = "",
        personal: Mapping[str, str] | None = None,
    ) -> Entry:
        """It replaces whatever the topic held, however that was spaced or capitalised."""
        topic, value = (" ".join(replace_surrogates(text).split()) for text in (topic, value))
        _check(topic, value, kind, days)
        expires = now() + timedelta(days or DAYS[kind])
        origin = {"source": source, "conversation": conversation}
        entry = Entry(topic=topic, value=value, kind=kind, **origin, at=now(), expires=expires)

        def put(book: UserMemory) -> None:
            book.slots = book.current()
            old = book.slots.pop(match_key(topic), None)
            if len(book.slots) >= MAX_ENTRIES:
                raise UsageError(f"Memory holds {MAX_ENTRIES:,} entries; forget one first.")
            former = [*old.former, old.entry][-10:] if old else []
            kinds = {**(old.personal if old else {}), **(personal or {})}
            kinds = {real: kind for real, kind in kinds.items() if real in f"{topic}\n{value}"}
            book.slots[match_key(topic)] = StoredEntry(entry=entry, former=former, personal=kinds)

        await update_memory(self._journal, user, put)
        return entry

    async def correct(self, user: User, topic: str, value: str) -> Entry:
        """What the user has put right is no longer a guess."""
        old = (await read_memory(self._journal, user)).slot(topic).entry
        kind = "fact" if old.kind == "guess" else old.kind
        return await self.remember(user, old.topic, value, kind)

    async def forget(self, user: User, topic: str) -> Entry:
        removed = []

        def remove(book: UserMemory) -> None:
            slot = book.slot(topic)
            del book.slots[match_key(topic)]
            book.forgotten += [entry.forgotten() for entry in (*slot.former, slot.entry)]
            removed.append(slot.entry)

        await update_memory(self._journal, user, remove)
        return removed[0]

    async def forgotten(self, user: User, conversation: str) -> list[ForgottenValue]:
        """What the earlier turns of this conversation must not show."""
        book = await read_memory(self._journal, user)
        return [*book.forgotten, *await withdrawn_from(self._journal, book, conversation)]

    async def recall(self, user: User, query: str, top: int = RECALLED) -> list[Entry]:
        slots = await self._recall.best(user, query[-QUERY_CHARACTERS:], {}, top)
        return [slot.entry for slot in slots]

    async def notes(self, user: User, message: str, into: KnownValueSource) -> list[Note]:
        """Trusted, since outside text gets into memory only with the user's confirmation."""
        query = message[-QUERY_CHARACTERS:]
        slots = await self._recall.best(user, query, into.found(query), RECALLED)
        for slot in slots:
            into.learn(slot.personal)
        text = "\n".join([PREFACE, *(f"- {slot.entry.line(self.zone)}" for slot in slots)])
        return [Note(source="memory", text=text, trusted=True)] if slots else []


def _check(topic: str, value: str, kind: str, days: int | None) -> None:
    if not match_key(topic) or len(topic) > MAX_TOPIC:
        raise UsageError(f"A topic is a few words, of up to {MAX_TOPIC} characters.")
    if not 0 < len(value) <= MAX_VALUE:
        raise UsageError(f"A value has 1 to {MAX_VALUE:,} characters.")
    if kind not in get_args(Kind):
        raise UsageError(f"The kinds are {', '.join(get_args(Kind))}.")
    if days is not None and not 1 <= days <= MAX_DAYS:
        raise UsageError(f"An entry is kept for 1 to {MAX_DAYS:,} days.")
