"""Keeps uploaded files, encrypted under their owner's key, until a message attaches them."""

import asyncio
import base64
import time

from mapae.errors import Cause, NotFound
from mapae.journal.journal import Journal, new_id
from mapae.journal.kv_store import EncryptedKV
from mapae.users import User
from mapae.values import JsonObject

KEEP_SECONDS = 3600
MAX_FILES, MAX_BYTES = 200, 1100 * 2**20
"""For each user. Past either, their oldest uploads are deleted."""
PART_BYTES = 500_000

_INDEX = "index"


class Uploads:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._owners = EncryptedKV(journal, "uploads")

    async def add(self, user: User, name: str, data: bytes) -> str:
        """Store a file for an hour, and return its id."""
        id, files, expires = new_id("f"), self._files(user.id), time.time() + KEEP_SECONDS
        entry = {"name": name, "tenant": user.tenant, "size": len(data), "expires": expires}
        # List it before writing it, so that a crash leaves nothing that cannot expire.
        await self._owners.put({user.id: True})
        await files.update(_INDEX, lambda index: (index or {}) | {id: entry})
        for start, part in _parts(id, entry).items():
            await files.put({part: base64.b64encode(data[start : start + PART_BYTES]).decode()})
        await self._prune(user.id)
        return id

    async def load(self, user: User, id: str) -> tuple[str, bytes]:
        """Return the name and content of one of the user's own uploads."""
        files = self._files(user.id)
        entry = (await files.get(_INDEX) or {}).get(id)
        if entry and entry["tenant"] == user.tenant and entry["expires"] > time.time():
            parts = [await files.get(part) for part in _parts(id, entry).values()]
            if all(parts):
                return entry["name"], await asyncio.to_thread(b"".join, map(_decode, parts))
        raise NotFound(
            f"There is no file {id[:100]}. An upload is kept for an hour.",
            cause=Cause.of("upload_expired"),
        )

    async def clear(self, user: str) -> None:
        await self._journal.database.write(self._files(user).destroy, serial=True)
        await self._owners.put({user: None})

    async def delete_expired(self) -> None:
        for user in await self._owners.items():
            await self._prune(user)

    def _files(self, user: str) -> EncryptedKV:
        return EncryptedKV(self._journal, f"uploads:{self._journal.digest('uploads', user)}")

    async def _prune(self, user: str) -> None:
        files, size = self._files(user), 0
        for count, (id, entry) in enumerate(reversed((await files.get(_INDEX) or {}).items()), 1):
            size += entry["size"]
            if entry["expires"] <= time.time() or count > MAX_FILES or size > MAX_BYTES:
                await _delete(files, id, entry)


async def _delete(files: EncryptedKV, id: str, entry: JsonObject) -> None:
    await files.put(dict.fromkeys(_parts(id, entry).values()))
    await files.update(_INDEX, lambda index: {k: v for k, v in (index or {}).items() if k != id})


def _parts(id: str, entry: JsonObject) -> dict[int, str]:
    return {start: f"{id}:{start}" for start in range(0, entry["size"], PART_BYTES)}


def _decode(part: str) -> bytes:
    return base64.b64decode(part)
