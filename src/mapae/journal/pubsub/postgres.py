"""Passes notifications between processes through PostgreSQL's LISTEN and NOTIFY.

They are sent after the commit, since a NOTIFY inside a transaction serialises all commits. Losing
one is harmless, because subscribers also poll.
"""

import asyncio
import base64
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import sqlalchemy as sa

from mapae.errors import StorageError, Tampered
from mapae.journal.database import Database
from mapae.journal.events import Delta
from mapae.journal.pubsub import Committed, Notification, PubSub
from mapae.journal.security.keys import Cipher, Keys, conversation_key
from mapae.journal.tables import runs

CHANNEL = "mapae"
BATCH_SECONDS = 0.02
CHUNK_CHARACTERS = 1000
"""PostgreSQL allows 8,000 bytes in one notification."""
MAX_CACHED_CIPHERS = 5000

_NOTIFY = sa.text(f"SELECT pg_notify('{CHANNEL}', note) FROM unnest(CAST(:notes AS text[])) note")


class PostgresPubSub(PubSub):
    def __init__(self, database: Database, keys: Keys) -> None:
        super().__init__()
        self._database, self._keys = database, keys
        self._sender_id = os.urandom(6).hex()
        self._outbox: list[tuple[str, Committed | str | Tampered]] = []
        self._ciphers: dict[str, Cipher] = {}
        self._sent: dict[str, int] = {}
        """For each run: the number of text chunks sent since its last commit."""
        self._received: dict[str, list[str]] = {}
        """For each followed run: the text chunks that another process has sent of its answer."""
        self._sending: asyncio.Task[None] | None = None
        self._listening = asyncio.create_task(self._listen())

    async def aclose(self) -> None:
        self._listening.cancel()
        await asyncio.wait(filter(None, [self._listening, self._sending]))

    def wants_text(self, run: str) -> bool:
        """Always true, since the subscriber may be in another process."""
        return True

    def send(self, run: str, item: Notification) -> None:
        if isinstance(item, Delta):
            self._withdraw_received(run)
        super().send(run, item)
        if isinstance(item, Delta):
            last = self._outbox[-1] if self._outbox else ("", None)
            before = self._outbox.pop()[1] if last[0] == run and isinstance(last[1], str) else ""
            self._outbox.append((run, f"{before}{item.text}"))
        elif isinstance(item, Committed | Tampered):
            self._outbox.append((run, item))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._notify())

    @contextmanager
    def listen(self, run: str, *, every_step: bool = True) -> Iterator[asyncio.Queue[Notification]]:
        with super().listen(run, every_step=every_step) as queue:
            if every_step and run not in self.drafts and (chunks := self._received.get(run)):
                queue.put_nowait(Delta(run=run, text="".join(chunks)))
            yield queue

    def _withdraw_received(self, run: str) -> None:
        """Discard the text of a process that has died, since the answer starts again."""
        if self._received.pop(run, None):
            super().send(run, Delta(run=run, text="", withdrawn=True))

    async def _notify(self) -> None:
        while self._outbox:
            items, self._outbox = self._outbox, []
            with suppress(StorageError):
                notes = [note for item in items for note in await self._notes(*item)]
                await self._database.write(lambda c, n=notes: c.execute(_NOTIFY, {"notes": n}))  # type: ignore[misc]
            await asyncio.sleep(BATCH_SECONDS)

    async def _notes(self, run: str, item: Committed | str | Tampered) -> list[str]:
        payloads: list[dict[str, Any]] = []
        if isinstance(item, Committed):
            self._sent.pop(run, None)
            payloads = [{"seq": item.seq, "resting": item.is_idle}]
        elif isinstance(item, Tampered):
            payloads = [{"fault": str(item)}]
        elif cipher := await self._cipher(run):
            for start in range(0, len(item), CHUNK_CHARACTERS):
                text = cipher.encrypt(item[start : start + CHUNK_CHARACTERS].encode(), b"text")
                self._sent[run] = self._sent.get(run, 0) + 1
                payloads.append({"piece": self._sent[run], "text": base64.b64encode(text).decode()})
        return [json.dumps({"from": self._sender_id, "run": run, **fields}) for fields in payloads]

    async def _listen(self) -> None:
        engine = self._database.engine
        options = engine.dialect.create_connect_args(engine.url)[1]
        while True:
            with suppress(psycopg.Error, OSError):
                connecting = psycopg.AsyncConnection.connect(autocommit=True, **options)
                async with await connecting as connection:
                    await connection.execute(f"LISTEN {CHANNEL}")
                    async for notification in connection.notifies():
                        with suppress(StorageError, ValueError, LookupError, TypeError):
                            await self._receive(json.loads(notification.payload))
            await asyncio.sleep(1)

    async def _receive(self, note: dict[str, Any]) -> None:
        if (run := note["run"]) not in self._queues or note["from"] == self._sender_id:
            self._received.pop(run, None)
        elif "seq" in note:
            self._received.pop(run, None)
            for queue, every_step in self._queues[run].items():
                if every_step or note["resting"]:
                    queue.put_nowait(Committed(int(note["seq"])))
        elif "fault" in note:
            super().send(run, Tampered(note["fault"]))
        elif cipher := await self._cipher(run):
            if note["piece"] == 1:
                self._withdraw_received(run)
            # After a gap the rest is left out, and the answer comes whole.
            if note["piece"] == len(self._received.get(run, ())) + 1:
                text = cipher.decrypt(base64.b64decode(note["text"]), b"text", "Relayed text")
                self._received.setdefault(run, []).append(text.decode())
                super().send(run, Delta(run=run, text=text.decode()))

    async def _cipher(self, run: str) -> Cipher | None:
        """Encrypt text with its conversation's key, since the database may log notifications."""

        def read(connection: sa.Connection) -> bytes | None:
            conversation = connection.scalar(sa.select(runs.c.conversation).filter_by(id=run))
            return self._keys.get(connection, conversation_key(conversation or ""))

        if run not in self._ciphers and (key := await self._database.read(read)):
            if len(self._ciphers) >= MAX_CACHED_CIPHERS:
                self._ciphers.clear()
            self._ciphers[run] = Cipher(key)
        return self._ciphers.get(run)
