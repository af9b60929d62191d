"""`runtime.memory`: long-term memory per user and tenant, encrypted with the user's own key."""

from collections.abc import Callable, Mapping
from datetime import timedelta, tzinfo
from typing import TYPE_CHECKING, Protocol, get_args

from mapae.errors import Cause, UsageError
from mapae.journal.event_values import Note
from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.knowledge.indexing.chunking import Redactor
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.conversation_erasure import withdrawn_values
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

DEFAULT_DAYS: dict[Kind, int] = {"preference": 730, "fact": 730, "guess": 30}
MAX_DAYS, MAX_TOPIC, MAX_VALUE, MAX_ENTRIES = 3650, 100, 2000, 1000
MAX_RECALLED = 5
QUERY_CHARACTERS = 4000
"""Only this many characters at the end of a query are used."""


class KnownValueSource(Protocol):
    """A conversation's known personal values, including those only a field name revealed."""

    def found(self, text: str, /) -> dict[str, str]: ...
    def learn(self, kinds: Mapping[str, str], /) -> None: ...


class Memory:
    def __init__(
        self,
        journal: Journal,
        redact: Redactor,
        similarity: "Callable[[], Similarity | None]",
        zone: tzinfo | None,
    ) -> None:
        self.zone = zone
        self._journal, self._recall = journal, Recall(journal, redact, similarity)

    async def entries(self, user: User, *, real: bool = True) -> list[Entry]:
        """Return the user's entries, newest first. With `real=False`, personal data is redacted."""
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
        """Store an entry, replacing any with the same topic.

        Case and spaces in topics are ignored.
        """
        topic, value = (" ".join(replace_surrogates(text).split()) for text in (topic, value))
        _validate_entry(topic, value, kind, days)
        expires = now() + timedelta(days or DEFAULT_DAYS[kind])
        origin = {"source": source, "conversation": conversation}
        entry = Entry(topic=topic, value=value, kind=kind, **origin, at=now(), expires=expires)

        def put(memory: UserMemory) -> None:
            memory.slots = memory.current()
            old = memory.slots.pop(match_key(topic), None)
            if len(memory.slots) >= MAX_ENTRIES:
                raise UsageError(f"Memory holds {MAX_ENTRIES:,} entries; forget one first.")
            former = [*old.former, old.entry][-10:] if old else []
            kinds = {**(old.personal if old else {}), **(personal or {})}
            kinds = {real: kind for real, kind in kinds.items() if real in f"{topic}\n{value}"}
            memory.slots[match_key(topic)] = StoredEntry(entry=entry, former=former, personal=kinds)

        await update_memory(self._journal, user, put)
        return entry

    async def correct(self, user: User, topic: str, value: str) -> Entry:
        """Replace an entry's value. A corrected guess becomes a fact."""
        old = (await read_memory(self._journal, user)).slot(topic).entry
        kind = "fact" if old.kind == "guess" else old.kind
        return await self.remember(user, old.topic, value, kind)

    async def forget(self, user: User, topic: str) -> Entry:
        """Delete an entry, and hide its current and previous values in earlier turns."""
        removed, at = [], await self._journal.latest_time()

        def remove(memory: UserMemory) -> None:
            slot = memory.slot(topic)
            del memory.slots[match_key(topic)]
            memory.forgotten += [entry.forgotten(at) for entry in (*slot.former, slot.entry)]
            removed.append(slot.entry)

        await update_memory(self._journal, user, remove)
        return removed[0]

    async def forgotten(self, user: User, conversation: str) -> list[ForgottenValue]:
        """Return the values that must be hidden in this conversation's earlier turns."""
        memory = await read_memory(self._journal, user)
        return [*memory.forgotten, *await withdrawn_values(self._journal, memory, conversation)]

    async def recall(self, user: User, query: str, top: int = MAX_RECALLED) -> list[Entry]:
        """Return the entries that are most relevant to the query."""
        slots = await self._recall.best(user, query[-QUERY_CHARACTERS:], {}, top)
        return [slot.entry for slot in slots]

    async def notes(self, user: User, message: str, into: KnownValueSource) -> list[Note]:
        """Return the entries relevant to a message as a note for the model.

        The note is trusted, because untrusted text enters memory only with the user's confirmation.
        """
        query = message[-QUERY_CHARACTERS:]
        slots = await self._recall.best(user, query, into.found(query), MAX_RECALLED)
        for slot in slots:
            into.learn(slot.personal)
        text = "\n".join([PREFACE, *(f"- {slot.entry.line(self.zone)}" for slot in slots)])
        return [Note(source="memory", text=text, trusted=True)] if slots else []


def _validate_entry(topic: str, value: str, kind: str, days: int | None) -> None:
    if not match_key(topic) or len(topic) > MAX_TOPIC:
        raise UsageError(f"A topic is a few words, of up to {MAX_TOPIC} characters.")
    if not 0 < len(value) <= MAX_VALUE:
        raise UsageError(
            f"A value has 1 to {MAX_VALUE:,} characters.",
            cause=Cause.of("memory_length", limit=f"{MAX_VALUE:,}"),
        )
    if kind not in get_args(Kind):
        raise UsageError(f"The kinds are {', '.join(get_args(Kind))}.")
    if days is not None and not 1 <= days <= MAX_DAYS:
        raise UsageError(f"An entry is kept for 1 to {MAX_DAYS:,} days.")
