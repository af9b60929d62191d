"""Converts events to and from their stored form: facts, encrypted content and a chained hash."""

import hashlib
import json
from typing import NamedTuple

from pydantic_core import from_json

from mapae.errors import StorageError
from mapae.journal.events import TYPES, Event, ToolResult
from mapae.journal.security.keys import Cipher
from mapae.threads import is_large
from mapae.values import PART_CHARACTERS, JsonObject, json_parts, load_json

START = bytes(32)
"""The previous hash of a run's first event."""

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class StoredEvent(NamedTuple):
    run: str
    seq: int
    facts: str
    content_hash: bytes
    hash: bytes
    content: bytes | None

    @property
    def size(self) -> int:
        return len(self.facts) + len(self.content or b"")


def link(previous: bytes, facts: str, content_hash: bytes) -> bytes:
    """Hash an event. Only the content's hash is included, so the chain survives erasure."""
    return hashlib.sha256(previous + facts.encode() + content_hash).digest()


def store(event: Event, previous: bytes, cipher: Cipher | None) -> StoredEvent:
    """Serialise an event. Without a cipher, as after erasure, only the facts are stored."""
    names = event.fact_names()
    facts = event.model_dump_json(include=names)
    content = None
    if cipher:
        content = cipher.encrypt(_content_json(event, names), previous + facts.encode())
    content_hash = hashlib.sha256(content or b"").digest()
    event_hash = link(previous, facts, content_hash)
    return StoredEvent(event.run, event.seq, facts, content_hash, event_hash, content)


def _content_json(event: Event, fact_names: set[str]) -> bytes:
    if not (isinstance(event, ToolResult) and is_large(event.result, PART_CHARACTERS)):
        return event.model_dump_json(exclude=fact_names, exclude_defaults=True).encode()
    # No other thread runs while Pydantic writes JSON.
    rest = event.model_dump(mode="json", exclude={*fact_names, "result"}, exclude_defaults=True)
    return b"".join(part.encode() for part in json_parts(rest | {"result": event.result}, _COMPACT))


def restore(stored: StoredEvent, previous: bytes, cipher: Cipher | None) -> Event:
    fields = read_fields(stored, previous, cipher)
    if fields["type"] not in TYPES:
        raise StorageError(f"Event {stored.seq} of run {stored.run} is from a newer Mapae.")
    return TYPES[fields["type"]].model_validate(fields)


def read_fields(stored: StoredEvent, previous: bytes, cipher: Cipher | None) -> JsonObject:
    """Return the facts and, given a cipher, the content fields that differ from their defaults."""
    fields: JsonObject = from_json(stored.facts)
    if cipher:
        associated, what = (
            previous + stored.facts.encode(),
            f"Event {stored.seq} of run {stored.run}",
        )
        plain = cipher.decrypt(stored.content or b"", associated, what)
        fields |= load_json(plain) if len(plain) > PART_CHARACTERS else from_json(plain)
    return fields
