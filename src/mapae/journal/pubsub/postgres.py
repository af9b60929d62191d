"""Carries signals between the processes of one PostgreSQL database, by LISTEN and NOTIFY.

They are sent after the commit, since a NOTIFY inside it makes all commits take turns. One may be
lost, as followers also poll.
"""

import asyncio
import base64
import json
import os
from contextlib import suppress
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
GATHER_SECONDS = 0.02
PIECE_CHARACTERS = 1000
"""PostgreSQL takes 8,000 bytes in one notification."""
MAX_RUNS_REMEMBERED = 5000

_NOTIFY = sa.text(f"SELECT pg_notify('{CHANNEL}', note) FROM unnest(CAST(:notes AS text[])) note")


class PostgresPubSub(PubSub):
    def __init__(self, database: Database, keys: Keys) -> None:
        super().__init__()
        self._database, self._keys = database, keys
        self._me = os.urandom(6).hex()
        self._outbox: list[tuple[str, Committed | str | Tampered]] = []
        self._ciphers: dict[str, Cipher] = {}
        self._sent: dict[str, int] = {}
        """By run: how many pieces of text have gone out since its last commit."""
        self._heard: dict[str, int] = {}
        self._sending: asyncio.Task[None] | None = None
        self._listening = asyncio.create_task(self._listen())

    async def aclose(self) -> None:
        self._listening.cancel()
        await asyncio.wait(filter(None, [self._listening, self._sending]))

    def wants_text(self, run: str) -> bool:
        """Its follower may be anywhere."""
        return True

    def send(self, run: str, signal: Notification) -> None:
        super().send(run, signal)
        if isinstance(signal, Delta):
            last = self._outbox[-1] if self._outbox else ("", None)
            before = self._outbox.pop()[1] if last[0] == run and isinstance(last[1], str) else ""
            self._outbox.append((run, f"{before}{signal.text}"))
        elif isinstance(signal, Committed | Tampered):
            self._outbox.append((run, signal))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._notify())

    async def _notify(self) -> None:
        while self._outbox:
            signals, self._outbox = self._outbox, []
            with suppress(StorageError):
                notes = [note for signal in signals for note in await self._notes(*signal)]
                await self._database.write(lambda c, n=notes: c.execute(_NOTIFY, {"notes": n}))  # type: ignore[misc]
            await asyncio.sleep(GATHER_SECONDS)

    async def _notes(self, run: str, signal: Committed | str | Tampered) -> list[str]:
        said: list[dict[str, Any]] = []
        if isinstance(signal, Committed):
            self._sent.pop(run, None)
            said = [{"seq": signal.seq, "resting": signal.resting is not None}]
        elif isinstance(signal, Tampered):
            said = [{"fault": str(signal)}]
        elif cipher := await self._cipher(run):
            for start in range(0, len(signal), PIECE_CHARACTERS):
                text = cipher.encrypt(signal[start : start + PIECE_CHARACTERS].encode(), b"text")
                self._sent[run] = self._sent.get(run, 0) + 1
                said.append({"piece": self._sent[run], "text": base64.b64encode(text).decode()})
        return [json.dumps({"from": self._me, "run": run, **fields}) for fields in said]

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
                            await self._hear(json.loads(notification.payload))
            await asyncio.sleep(1)

    async def _hear(self, note: dict[str, Any]) -> None:
        if (run := note["run"]) not in self._queues or note["from"] == self._me:
            self._heard.pop(run, None)
        elif "seq" in note:
            self._heard.pop(run, None)
            for queue, every_step in self._queues[run].items():
                if every_step or note["resting"]:
                    queue.put_nowait(Committed(int(note["seq"])))
        elif "fault" in note:
            super().send(run, Tampered(note["fault"]))
        # After a gap the rest is left out, and the answer comes whole.
        elif note["piece"] == self._heard.get(run, 0) + 1 and (cipher := await self._cipher(run)):
            self._heard[run] = note["piece"]
            text = cipher.decrypt(base64.b64decode(note["text"]), b"text", "Relayed text")
            super().send(run, Delta(run=run, text=text.decode()))

    async def _cipher(self, run: str) -> Cipher | None:
        """Text travels under its conversation's key: the database may log what it is sent."""

        def read(connection: sa.Connection) -> bytes | None:
            conversation = connection.scalar(sa.select(runs.c.conversation).filter_by(id=run))
            return self._keys.get(connection, conversation_key(conversation or ""))

        if run not in self._ciphers and (key := await self._database.read(read)):
            if len(self._ciphers) >= MAX_RUNS_REMEMBERED:
                self._ciphers.clear()
            self._ciphers[run] = Cipher(key)
        return self._ciphers.get(run)
