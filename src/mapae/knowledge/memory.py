"""`runtime.memory`: what is remembered for one user in one tenant, under that user's own key."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Literal, Protocol, get_args

from pydantic import BaseModel

from mapae.errors import NotFound, UsageError, nearest
from mapae.journal.events import Note, now
from mapae.journal.journal import Journal
from mapae.journal.records import Records
from mapae.knowledge.articles import squeezed
from mapae.knowledge.splitting import Scrub
from mapae.knowledge.terms import terms
from mapae.messages import Frozen, Json
from mapae.models.base import ModelError
from mapae.users import User

if TYPE_CHECKING:
    from mapae.knowledge.meaning import Meaning

Kind = Literal["preference", "fact", "guess"]

DAYS: dict[Kind, int] = {"preference": 730, "fact": 730, "guess": 30}
MAX_DAYS, MAX_TOPIC, MAX_VALUE, MAX_ENTRIES = 3650, 100, 2000, 1000
RECALLED = 5

_YES_OR_NO = re.compile(r"yes|no|true|false|예|네|아니[오요]|[있없맞]\w{1,3}")

PREFACE = (
    "[Memory] Noted in earlier conversations, and maybe out of date. "
    "Where the request, a document or a tool result says otherwise, follow that and not this."
)


class Conversation(Protocol):
    """It knows personal data that a text alone does not give away, such as a field's value."""

    def found(self, text: str, /) -> dict[str, str]: ...
    def learn(self, kinds: Mapping[str, str], /) -> None: ...


class Entry(Frozen):
    topic: str
    value: str
    kind: Kind
    source: str
    """`user`, or the run that wrote it."""
    conversation: str = ""
    at: datetime
    expires: datetime

    @property
    def substance(self) -> str:
        """The value, or the topic where the value is only a yes or a no."""
        return self.topic if _YES_OR_NO.fullmatch(squeezed(self.value)) else self.value

    def __str__(self) -> str:
        return f"{self.at.astimezone():%Y-%m-%d}, {self.kind}: {self.topic}: {self.value}"


class Forgotten(Frozen):
    text: str
    conversation: str
    at: datetime


class _Slot(BaseModel):
    entry: Entry
    former: list[Entry] = []
    """Those that it replaced, which are forgotten with it."""
    personal: dict[str, str] = {}
    """The kind of each value in it that its conversation had masked."""
    model: str = ""
    vector: str = ""


class _Book(BaseModel):
    """One record, so that each change is one atomic update."""

    slots: dict[str, _Slot] = {}
    forgotten: list[Forgotten] = []

    def current(self) -> dict[str, _Slot]:
        return {key: slot for key, slot in self.slots.items() if slot.entry.expires > now()}

    def slot(self, topic: str) -> _Slot:
        if slot := self.current().get(squeezed(topic)):
            return slot
        topics = [slot.entry.topic for slot in self.current().values()]
        raise NotFound(f"Nothing is remembered under {topic!r}.{nearest(topic, topics, 3)}")


class Memory:
    def __init__(self, journal: Journal, scrub: Scrub, meaning: "Callable[[], Meaning | None]"):
        self._journal, self._scrub, self._meaning = journal, scrub, meaning

    async def entries(self, user: User, *, real: bool = True) -> list[Entry]:
        """The newest first. Unless `real`, without what their conversations had masked."""
        slots = list(reversed((await self._read(user)).current().values()))
        return [slot.entry if real else _redacted(slot) for slot in slots]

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
        topic, value = (
            " ".join(t.encode(errors="replace").decode().split()) for t in (topic, value)
        )
        _check(topic, value, kind, days)
        expires = now() + timedelta(days or DAYS[kind])
        origin = {"source": source, "conversation": conversation}
        entry = Entry(topic=topic, value=value, kind=kind, **origin, at=now(), expires=expires)

        def put(book: _Book) -> None:
            book.slots = book.current()
            old = book.slots.pop(squeezed(topic), None)
            if len(book.slots) >= MAX_ENTRIES:
                raise UsageError(f"Memory holds {MAX_ENTRIES:,} entries; forget one first.")
            former = [*old.former, old.entry][-10:] if old else []
            kinds = {**(old.personal if old else {}), **(personal or {})}
            kinds = {real: kind for real, kind in kinds.items() if real in f"{topic}\n{value}"}
            book.slots[squeezed(topic)] = _Slot(entry=entry, former=former, personal=kinds)

        await _change(self._journal, user, put)
        return entry

    async def correct(self, user: User, topic: str, value: str) -> Entry:
        """What the user has put right is no longer a guess."""
        old = (await self._read(user)).slot(topic).entry
        kind = "fact" if old.kind == "guess" else old.kind
        return await self.remember(user, old.topic, value, kind)

    async def forget(self, user: User, topic: str) -> Entry:
        removed = []

        def remove(book: _Book) -> None:
            slot = book.slot(topic)
            del book.slots[squeezed(topic)]
            book.forgotten += [
                Forgotten(text=entry.substance, conversation=entry.conversation, at=now())
                for entry in (*slot.former, slot.entry)
            ]
            removed.append(slot.entry)

        await _change(self._journal, user, remove)
        return removed[0]

    async def forgotten(self, user: User) -> list[Forgotten]:
        return (await self._read(user)).forgotten

    async def recall(self, user: User, query: str, top: int = RECALLED) -> list[Entry]:
        """Those that share a word with the query, or are close to it in meaning."""
        return [slot.entry for slot in await self._recall(user, query, {}, top)]

    async def _recall(
        self, user: User, query: str, personal: Mapping[str, str], top: int
    ) -> list[_Slot]:
        slots = list(reversed((await self._read(user)).current().values()))
        if not slots:
            return []
        from mapae.knowledge.keywords import Keywords
        from mapae.knowledge.meaning import RELATED

        texts = [f"{slot.entry.topic} {slot.entry.value}" for slot in slots]
        wanted = set(terms(query[-4000:]))
        by_words = {}
        if any(wanted.intersection(terms(text)) for text in texts):
            by_words = dict(Keywords(texts).search(query[-4000:], top))
        scores = {n: score / max(by_words.values()) / 2 for n, score in by_words.items()}
        if meaning := self._meaning():
            kinds = {real: kind for slot in slots for real, kind in slot.personal.items()}
            query = without_values(query, {**kinds, **personal})
            with suppress(ModelError):
                for n, close in enumerate(await self._closeness(user, slots, query, meaning)):
                    if n in scores or close >= RELATED:
                        scores[n] = scores.get(n, 0) + close
        return [slots[n] for n in sorted(scores, key=lambda n: -scores[n])[:top]]

    async def notes(self, user: User, message: str, into: Conversation) -> list[Note]:
        """Trusted, since outside text gets into memory only with the user's confirmation."""
        message = message[-4000:]
        slots = await self._recall(user, message, into.found(message), RECALLED)
        for slot in slots:
            into.learn(slot.personal)
        lines = [f"- {slot.entry}" for slot in slots]
        text = "\n".join([PREFACE, *lines])
        return [Note(source="memory", text=text, trusted=True)] if lines else []

    async def _closeness(
        self, user: User, slots: list[_Slot], text: str, meaning: "Meaning"
    ) -> list[float]:
        """An entry is embedded when it is first needed, so that writing one needs no server."""
        from mapae.knowledge.meaning import packed, unpacked

        query = await meaning.query(self._scrub(text)[-2000:])
        model = f"{meaning.embedder.identity} {len(query.vector)}"
        if lacking := [slot for slot in slots if slot.model != model]:
            texts = [self._scrub(f"{e.topic}: {e.value}") for e in map(_redacted, lacking)]
            for slot, row in zip(lacking, await meaning.embedder.embed(texts), strict=True):
                slot.model, slot.vector = model, packed(row)

            def keep(book: _Book) -> None:
                for slot in lacking:
                    key = squeezed(slot.entry.topic)
                    if key in book.slots and book.slots[key].entry == slot.entry:
                        book.slots[key] = slot

            await _change(self._journal, user, keep)
        return [query.closeness(float(unpacked(s.vector)[0] @ query.vector)) for s in slots]

    async def _read(self, user: User) -> _Book:
        return _Book.model_validate(await _records(self._journal, user).get(user.tenant) or {})


async def forget_conversation(journal: Journal, user: User, conversation: str) -> None:
    """For erasure: no value that was remembered in that conversation stays, in any form."""

    def remove(book: _Book) -> None:
        book.slots = {k: s for k, s in book.slots.items() if s.entry.conversation != conversation}
        book.forgotten = [each for each in book.forgotten if each.conversation != conversation]
        for slot in book.slots.values():
            slot.former = [entry for entry in slot.former if entry.conversation != conversation]

    if await _records(journal, user).get(user.tenant):
        await _change(journal, user, remove)


def space_of(journal: Journal, user: str) -> str:
    """Where a user's memories are kept, in every tenant."""
    return f"memory:{journal.digest('memory', user)}"


def without_values(text: str, kinds: Mapping[str, str]) -> str:
    for real in sorted(kinds, key=len, reverse=True):
        text = text.replace(real, f"[{kinds[real]}]")
    return text


def _redacted(slot: _Slot) -> Entry:
    texts = {"topic": slot.entry.topic, "value": slot.entry.value}
    return slot.entry.model_copy(
        update={n: without_values(t, slot.personal) for n, t in texts.items()}
    )


def _records(journal: Journal, user: User) -> Records:
    return Records(journal, space_of(journal, user.id))


async def _change(journal: Journal, user: User, change: Callable[[_Book], None]) -> None:
    def changed(stored: Json) -> Json:
        book = _Book.model_validate(stored or {})
        change(book)
        return book.model_dump(mode="json")

    await _records(journal, user).update(user.tenant, changed)


def _check(topic: str, value: str, kind: str, days: int | None) -> None:
    if not squeezed(topic) or len(topic) > MAX_TOPIC:
        raise UsageError(f"A topic is a few words, of up to {MAX_TOPIC} characters.")
    if not 0 < len(value) <= MAX_VALUE:
        raise UsageError(f"A value has 1 to {MAX_VALUE:,} characters.")
    if kind not in get_args(Kind):
        raise UsageError(f"The kinds are {', '.join(get_args(Kind))}.")
    if days is not None and not 1 <= days <= MAX_DAYS:
        raise UsageError(f"An entry is kept for 1 to {MAX_DAYS:,} days.")
