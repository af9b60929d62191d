"""Stores a user's memory for one tenant as a single record, so that every update is atomic."""

import re
import secrets
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from mapae.errors import NotFound, did_you_mean
from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.cache import MemoryCache
from mapae.threads import is_large
from mapae.users import User
from mapae.values import Frozen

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
    version: str = ""
    """New after each update. A small record repeats it, against which a cached copy is checked."""
    slots: dict[str, StoredEntry] = {}
    """The entries, by the `match_key` of their topics."""
    forgotten: list[ForgottenValue] = []
    withdrawn: dict[str, list[str]] = {}
    """For each conversation, the values from deleted conversations that it must hide.

    They are encrypted with the key of the conversation that must hide them.
    """

    def current(self) -> dict[str, StoredEntry]:
        """Return the entries that have not expired."""
        moment = now()
        return {key: slot for key, slot in self.slots.items() if slot.entry.expires > moment}

    def newest_first(self) -> list[StoredEntry]:
        return list(reversed(self.current().values()))

    def slot(self, topic: str) -> StoredEntry:
        if slot := self.current().get(match_key(topic)):
            return slot
        topics = [slot.entry.topic for slot in self.current().values()]
        raise NotFound(f"Nothing is remembered under {topic!r}.{did_you_mean(topic, topics, 3)}")


LARGE_MEMORIES = MemoryCache[UserMemory]()


async def read_memory(journal: Journal, user: User) -> UserMemory:
    """Return the user's memory as it is stored now. Change it only through `update_memory`."""
    space = memory_namespace(journal, user.id)
    records, key = EncryptedKV(journal, space), (space, user.tenant)
    memory = LARGE_MEMORIES.get(key)
    if not memory or memory.version != await records.get(_version_name(user)):
        LARGE_MEMORIES.remove(key)
        stored = await records.get(user.tenant)
        memory = UserMemory.model_validate(stored or {})
        if not (memory.version and is_large(stored)):
            return memory
    LARGE_MEMORIES.put(key, memory, len(memory.slots))
    return memory


async def update_memory(journal: Journal, user: User, change: Callable[[UserMemory], None]) -> None:
    space = memory_namespace(journal, user.id)
    records = EncryptedKV(journal, space)

    def update(connection: sa.Connection) -> None:
        memory = UserMemory.model_validate(records.read(connection, user.tenant) or {})
        change(memory)
        memory.version = secrets.token_hex(16)
        stored = {user.tenant: memory.model_dump(mode="json"), _version_name(user): memory.version}
        records.write(connection, stored)

    await journal.database.write(update, serial=True)
    LARGE_MEMORIES.remove((space, user.tenant))


def _version_name(user: User) -> str:
    return f"\0version {user.tenant}"


def memory_namespace(journal: Journal, user: str) -> str:
    """Return the key-value namespace that holds a user's memory for all tenants."""
    return f"memory:{journal.digest('memory', user)}"


def redact_values(text: str, kinds: Mapping[str, str]) -> str:
    """Replace each of the given values in the text with `[KIND]`."""
    for real in sorted(kinds, key=len, reverse=True):
        text = text.replace(real, f"[{kinds[real]}]")
    return text
