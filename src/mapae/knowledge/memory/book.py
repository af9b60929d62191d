"""One user's memory in one tenant: one record, so that each change is one atomic update."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from typing import Literal

from pydantic import BaseModel

from mapae.errors import NotFound, nearest
from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.journal.records import Records
from mapae.knowledge.articles import squeezed
from mapae.users import User
from mapae.values import Frozen, Json

Kind = Literal["preference", "fact", "guess"]

_YES_OR_NO = re.compile(r"yes|no|true|false|예|네|아니[오요]|[있없맞]\w{1,3}")


class Forgotten(Frozen):
    text: str
    conversation: str
    """Where it was remembered."""
    at: datetime


class Entry(Frozen):
    topic: str
    value: str
    kind: Kind
    source: str
    """`user`, or the run that wrote it."""
    conversation: str = ""
    at: datetime
    expires: datetime

    def forgotten(self) -> Forgotten:
        """Its value, or its topic where the value is only a yes or a no."""
        text = self.topic if _YES_OR_NO.fullmatch(squeezed(self.value)) else self.value
        return Forgotten(text=text, conversation=self.conversation, at=now())

    def line(self, zone: tzinfo | None) -> str:
        return f"{self.at.astimezone(zone):%Y-%m-%d}, {self.kind}: {self.topic}: {self.value}"


class Slot(BaseModel):
    entry: Entry
    former: list[Entry] = []
    """Those that it replaced, which are forgotten with it."""
    personal: dict[str, str] = {}
    """The kind of each value in it that its conversation had masked."""
    model: str = ""
    vector: str = ""

    def redacted(self) -> Entry:
        texts = {"topic": self.entry.topic, "value": self.entry.value}
        update = {name: without_values(text, self.personal) for name, text in texts.items()}
        return self.entry.model_copy(update=update)


class Book(BaseModel):
    slots: dict[str, Slot] = {}
    forgotten: list[Forgotten] = []
    withdrawn: dict[str, list[str]] = {}
    """By conversation: what it must hide of deleted ones, each encrypted under its own key."""

    def current(self) -> dict[str, Slot]:
        return {key: slot for key, slot in self.slots.items() if slot.entry.expires > now()}

    def newest_first(self) -> list[Slot]:
        return list(reversed(self.current().values()))

    def slot(self, topic: str) -> Slot:
        if slot := self.current().get(squeezed(topic)):
            return slot
        topics = [slot.entry.topic for slot in self.current().values()]
        raise NotFound(f"Nothing is remembered under {topic!r}.{nearest(topic, topics, 3)}")


async def read_book(journal: Journal, user: User) -> Book:
    stored = await Records(journal, space_of(journal, user.id)).get(user.tenant)
    return Book.model_validate(stored or {})


async def change_book(journal: Journal, user: User, change: Callable[[Book], None]) -> None:
    def changed(stored: Json) -> Json:
        book = Book.model_validate(stored or {})
        change(book)
        return book.model_dump(mode="json")

    await Records(journal, space_of(journal, user.id)).update(user.tenant, changed)


def space_of(journal: Journal, user: str) -> str:
    """Where a user's books are kept, for every tenant."""
    return f"memory:{journal.digest('memory', user)}"


def without_values(text: str, kinds: Mapping[str, str]) -> str:
    for real in sorted(kinds, key=len, reverse=True):
        text = text.replace(real, f"[{kinds[real]}]")
    return text
