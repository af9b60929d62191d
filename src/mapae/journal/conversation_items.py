"""Stores large items of a conversation, such as tables and files, under the conversation's key.

An item is a JSON header and a body, which is split into parts so that no database row is large.
It never changes, and it is deleted with the conversation's key.
"""

import json
from collections.abc import Callable, Iterable, Iterator

import sqlalchemy as sa

from mapae.errors import NotFound, Tampered
from mapae.journal.security.keys import Cipher, Keys, conversation_key
from mapae.journal.tables import records
from mapae.values import JsonObject

PART_BYTES = 256_000


class ConversationItems:
    """One conversation's items, inside one transaction."""

    def __init__(self, connection: sa.Connection, keys: Keys, conversation: str) -> None:
        self._connection, self._conversation = connection, conversation
        self._space = conversation_key(conversation)
        if (key := keys.get(connection, self._space)) is None:
            raise NotFound(f"Conversation {conversation} was erased.")
        self._cipher = Cipher(key)

    def headers(self) -> dict[str, JsonObject]:
        """Return every item's header, by its name."""
        found = self._read(~records.c.id.contains("/"))
        return {name: json.loads(header) for name, header in found}

    def add(
        self, digest: str, header: JsonObject, body: bytes, new_name: Callable[[list[str]], str]
    ) -> str:
        """Store an item and return its name. Needs a serial transaction.

        If an item has this digest already, as when a step is repeated after a crash, it is reused.
        """
        headers = self.headers()
        for name, existing in headers.items():
            if existing["digest"] == digest:
                return name
        name, starts = new_name(list(headers)), range(0, len(body), PART_BYTES)
        self._write(name, json.dumps(header | {"digest": digest, "parts": len(starts)}).encode())
        for number, start in enumerate(starts):
            self._write(f"{name}/{number}", body[start : start + PART_BYTES])
        return name

    def parts(self, name: str, header: JsonObject) -> Iterator[bytes]:
        for number in range(header["parts"]):
            if not (found := self._read(records.c.id == f"{name}/{number}")):
                raise Tampered(f"Part of {self._describe(name)} was removed.")
            yield found[0][1]

    def verify(self, names: Iterable[str]) -> None:
        """Check that these items exist and are as they were written."""
        headers = self.headers()
        for name in names:
            if name not in headers:
                raise Tampered(f"The stored {self._describe(name)} was removed.")
            for _ in self.parts(name, headers[name]):
                pass

    def _read(self, condition: sa.ColumnElement[bool]) -> list[tuple[str, bytes]]:
        query = sa.select(records.c.id, records.c.value).filter_by(space=self._space)
        return [
            (id, self._cipher.decrypt(value, _associated(id), f"The stored {self._describe(id)}"))
            for id, value in self._connection.execute(query.where(condition))
        ]

    def _write(self, id: str, plain: bytes) -> None:
        value = self._cipher.encrypt(plain, _associated(id))
        self._connection.execute(records.insert(), {"space": self._space, "id": id, "value": value})

    def _describe(self, id: str) -> str:
        return f"item {id.partition('/')[0]} of conversation {self._conversation}"


def _associated(id: str) -> bytes:
    return f"item {id}".encode()
