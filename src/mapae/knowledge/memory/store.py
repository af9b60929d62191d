"""Stores a user's memory for one tenant as a single record, so that every update is atomic."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from typing import Literal

from pydantic import BaseModel

from mapae.errors import NotFound, did_you_mean
from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.knowledge.law_articles import match_key
from mapae.users import User
from mapae.values import Frozen, Json

Kind = Literal["preference", "fact", "guess"]

_YES_OR_NO = re.compile(r"yes|no|true|false|예|네|아니[오요]|[있없맞]\w{1,3}")


class ForgottenValue(Frozen):
    """A value that the user asked to forget, and when."""

    text: str
    conversation: str
    """The conversation in which it was remembered."""
    at: datetime


class Entry(Frozen):
    """One remembered preference, fact or guess about a user."""

    topic: str
    value: str
    kind: Kind
    source: str
    """`user`, or the id of the run that wrote it."""
    conversation: str = ""
    at: datetime
    expires: datetime

    def forgotten(self, at: datetime) -> ForgottenValue:
        """Return what to hide once it is forgotten: its value, or its topic for a yes or no."""
        text = self.topic if _YES_OR_NO.fullmatch(match_key(self.value)) else self.value
        return ForgottenValue(text=text, conversation=self.conversation, at=at)

    def line(self, zone: tzinfo | None) -> str:
        """Format the entry for the model."""
        return f"{self.at.astimezone(zone):%Y-%m-%d}, {self.kind}: {self.topic}: {self.value}"


class StoredEntry(BaseModel):
    """An entry with its history and its embedding."""

    entry: Entry
    former: list[Entry] = []
    """The entries that it replaced. They are forgotten together with it."""
    personal: dict[str, str] = {}
    """The kind of each value in it that was masked in its conversation."""
    model: str = ""
    vector: str = ""

    def redacted(self) -> Entry:
        texts = {"topic": self.entry.topic, "value": self.entry.value}
        update = {name: redact_values(text, self.personal) for name, text in texts.items()}
        return self.entry.model_copy(update=update)


class UserMemory(BaseModel):
    slots: dict[str, StoredEntry] = {}
    """The entries, by the `match_key` of their topics."""
    forgotten: list[ForgottenValue] = []
    withdrawn: dict[str, list[str]] = {}
    """For each conversation, the values from deleted conversations that it must hide.

    They are encrypted with the key of the conversation that must hide them.
    """

    def current(self) -> dict[str, StoredEntry]:
        """Return the entries that have not expired."""
        return {key: slot for key, slot in self.slots.items() if slot.entry.expires > now()}

    def newest_first(self) -> list[StoredEntry]:
        return list(reversed(self.current().values()))

    def slot(self, topic: str) -> StoredEntry:
        if slot := self.current().get(match_key(topic)):
            return slot
        topics = [slot.entry.topic for slot in self.current().values()]
        raise NotFound(f"Nothing is remembered under {topic!r}.{did_you_mean(topic, topics, 3)}")


async def read_memory(journal: Journal, user: User) -> UserMemory:
    stored = await EncryptedKV(journal, memory_namespace(journal, user.id)).get(user.tenant)
    return UserMemory.model_validate(stored or {})


async def update_memory(journal: Journal, user: User, change: Callable[[UserMemory], None]) -> None:
    def changed(stored: Json) -> Json:
        memory = UserMemory.model_validate(stored or {})
        change(memory)
        return memory.model_dump(mode="json")

    await EncryptedKV(journal, memory_namespace(journal, user.id)).update(user.tenant, changed)


def memory_namespace(journal: Journal, user: str) -> str:
    """Return the key-value namespace that holds a user's memory for all tenants."""
    return f"memory:{journal.digest('memory', user)}"


def redact_values(text: str, kinds: Mapping[str, str]) -> str:
    """Replace each of the given values in the text with `[KIND]`."""
    for real in sorted(kinds, key=len, reverse=True):
        text = text.replace(real, f"[{kinds[real]}]")
    return text
