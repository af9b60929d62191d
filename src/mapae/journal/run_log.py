"""Reads and appends the events of one run."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from mapae.errors import MapaeError, NotFound, Tampered
from mapae.journal import events as ev
from mapae.journal.cache import Conversation
from mapae.journal.database import Database, execute_raw
from mapae.journal.indexes import cap_totals, decisions, projections, search
from mapae.journal.pubsub import Committed, PubSub
from mapae.journal.security import hash_chain
from mapae.journal.security.keys import has_key
from mapae.journal.state import RunState
from mapae.journal.tables import cap_usage, changes, events, runs
from mapae.threads import is_large
from mapae.values import JsonObject

TransactionCheck = Callable[[sa.Connection], None]

FIRST_EPOCH = 0
PII_BATCH = 250
"""More new masked values than this are stored ahead of their event, so others can write too."""
SMALL_EVENTS, SMALL_BYTES = 50, 100_000
"""Up to this much is decrypted on the event loop, and more in a thread."""

_RUN = sa.bindparam("this", type_=sa.Text)
_AFTER, _UNTIL = sa.bindparam("after", type_=sa.Integer), sa.bindparam("until", type_=sa.Integer)
_HEAD = sa.select(runs.c.seq, runs.c.epoch).where(runs.c.id == _RUN)
_EVENTS = (
    sa.select(events)
    .where(events.c.run == _RUN, events.c.seq > _AFTER, events.c.seq <= _UNTIL)
    .order_by(events.c.seq)
)
_HAS_KEY = sa.select(has_key(_RUN))
_ADVANCE = runs.update().where(runs.c.id == _RUN, runs.c.seq == _AFTER)
_ADVANCE_AS_OWNER = _ADVANCE.where(runs.c.epoch == sa.bindparam("owner"))
_SET_CHANGE = changes.update().where(changes.c.call == _RUN)
_CLEAR_CAPS, _ADD_CAPS = cap_usage.delete().where(cap_usage.c.call == _RUN), cap_usage.insert()
_ADD_RUN, _ADD_EVENT = runs.insert(), events.insert()
_ADD_CHANGE = changes.insert()


class Superseded(MapaeError):
    """Another process has claimed the run."""


@dataclass(frozen=True)
class EventBatch:
    epoch: int
    events: list[hash_chain.StoredEvent]

    @property
    def stored_bytes(self) -> int:
        return sum(row.size for row in self.events)


class RunLog:
    def __init__(
        self,
        database: Database,
        pubsub: PubSub,
        id: str,
        conversation: Conversation,
        digest: search.Digest,
    ) -> None:
        self.id = id
        self.conversation = conversation.id
        self.state = RunState()
        self.hash = hash_chain.START
        self.epoch: int | None = None
        """Set while this process owns the run."""
        self.pii_values = conversation.pii_values
        """The conversation's real values by placeholder. New ones are stored with the next event.
        """
        self._shared, self._cipher = conversation, conversation.cipher
        self._digest = digest
        self._database = database
        self._pubsub = pubsub
        self._lock = asyncio.Lock()

    @property
    def seq(self) -> int:
        return len(self.state.events)

    @property
    def erased(self) -> bool:
        return self._cipher is None

    async def append(self, *new: ev.Event) -> list[ev.Event]:
        """Append events as the run's owner."""
        return await self.append_if_current(lambda: new)

    async def append_if_current(
        self,
        make: Callable[[], Sequence[ev.Event]],
        *,
        as_owner: bool = True,
        guard: TransactionCheck | None = None,
    ) -> list[ev.Event]:
        """Append the events that `make` returns, as a compare-and-swap on the run's last seq.

        If another writer appended first, its events are applied and `make` is called again. `guard`
        runs inside the same serial transaction, and raises to prevent the append.
        """
        async with self._lock:
            while True:
                if as_owner and self.epoch is None:
                    raise Superseded(f"Run {self.id} is no longer advanced by this process.")
                numbered = [
                    event.model_copy(update={"run": self.id, "seq": seq})
                    for seq, event in enumerate(make(), self.seq + 1)
                ]
                if not numbered or await self._commit(numbered, as_owner, guard):
                    return numbered
                await self.apply_async(await self._database.lookup(self.fetch_new))

    async def refresh(self, until: int | None = None) -> None:
        async with self._lock:
            await self.apply_async(
                await self._database.lookup(partial(self.fetch_new, until=until))
            )

    async def catch_up(self, commit: Committed) -> None:
        """Read up to a commit. One that this process made need not be read back."""
        writer = commit.log
        if not (isinstance(writer, RunLog) and writer._shared is self._shared):
            await self.refresh(commit.seq)
        elif new := writer.state.events[self.seq : commit.seq]:
            for event in new:
                self.state.apply(event)
            self.hash = commit.hash

    def fetch_new(self, connection: sa.Connection, until: int | None = None) -> EventBatch:
        """Read the events that this log has not seen, inside a transaction."""
        if not (found := execute_raw(connection, _HEAD, {"this": self.id}).fetchall()):
            raise NotFound(f"There is no run {self.id}.")
        [(head, epoch)] = found
        until = min(until or head, head)
        if until <= self.seq <= head:
            return EventBatch(epoch, [])
        span = {"this": self.id, "after": self.seq, "until": until}
        rows = [hash_chain.StoredEvent(*row) for row in execute_raw(connection, _EVENTS, span)]
        if self.seq + len(rows) != until:
            raise Tampered(f"Events of run {self.id} were removed.")
        self.pii_values.sync(connection)  # after the events, so that it has all that they use
        return EventBatch(epoch, rows)

    def apply(self, batch: EventBatch) -> None:
        """Verify and decrypt fetched events, and apply them to the state."""
        self._add(batch, self._decode(batch))

    async def apply_async(self, batch: EventBatch) -> None:
        """Like `apply`, for the event loop."""
        is_small = len(batch.events) <= SMALL_EVENTS and batch.stored_bytes <= SMALL_BYTES
        new = self._decode(batch) if is_small else await asyncio.to_thread(self._decode, batch)
        self._add(batch, new)

    def _decode(self, batch: EventBatch) -> list[ev.Event]:
        decoded, previous = [], self.hash
        for row in batch.events:
            if hash_chain.link(previous, row.facts, row.content_hash) != row.hash:
                raise Tampered(
                    f"Event {row.seq} of run {self.id} was changed after it was written."
                )
            known = self._shared.large_results.get(row.hash)
            decoded.append(event := known or hash_chain.restore(row, previous, self._cipher))
            if event.run != self.id:
                raise Tampered(f"Run {self.id} holds an event of another run.")
            previous = row.hash
        return decoded

    def _add(self, batch: EventBatch, decoded: list[ev.Event]) -> None:
        if batch.epoch != self.epoch:
            self.epoch = None
        for row, event in zip(batch.events, decoded, strict=True):
            self.state.apply(event)
            self.hash = row.hash

    async def _commit(
        self, new: list[ev.Event], as_owner: bool, guard: TransactionCheck | None
    ) -> bool:
        rows: list[JsonObject] = []
        columns: JsonObject = {"seq": new[-1].seq, "hash": self.hash, "unsealed": True}
        ended, usage = self.state.ending is not None, self.state.model_usage
        encode = partial(self._encode, new)
        encoded, terms = await asyncio.to_thread(encode) if is_large(new, SMALL_BYTES) else encode()
        for event, stored in zip(new, encoded, strict=True):
            rows.append(stored._asdict())
            columns |= projections.run_columns(event, ended) | {"hash": stored.hash}
            ended |= isinstance(event, ev.Ending)
            if isinstance(event, ev.ModelReplied):
                columns |= projections.usage_columns(usage := usage + event.usage, event)
        if columns.get("usage_hour") == projections.hour_of(self.state.replied_at):
            del columns["usage_hour"]  # unchanged; skip the index update
        if self.seq and not self.state.is_idle and columns.get("status") == "running":
            del columns["status"], columns["reason"]  # unchanged; skip the index updates
        new_changes = [event for event in new if self._is_indexed(event)]
        new_decisions = [e for e in new if isinstance(e, ev.UserAction) or self._is_asked_about(e)]
        while self.pii_values.unsaved_count > PII_BATCH and await self._store_pii_batch(new[0].seq):
            pass
        new_pii: list[str] = []
        expected = {"this": self.id, "after": self.seq} | (
            {"owner": self.epoch} if as_owner else {}
        )

        def write(connection: sa.Connection) -> bool:
            if new[0].seq == 1:
                if execute_raw(connection, _HEAD, expected).fetchall():
                    return False
                execute_raw(connection, _ADD_RUN, columns | {"id": self.id, "epoch": FIRST_EPOCH})
            else:
                advance = _ADVANCE_AS_OWNER if as_owner else _ADVANCE
                if not execute_raw(connection, advance, columns | expected).rowcount:
                    return False
            if guard:
                guard(connection)
            execute_raw(connection, _ADD_EVENT, *rows)
            new_pii.extend(self.pii_values.write(connection, self.id, new[0].seq))
            for event in new_changes:
                _index_change(connection, event, self.state.started)
            for event in new_decisions:
                decisions.index(connection, event)
            search.add(connection, terms)
            return True

        # Two processes may start one run at once, under the same key.
        serial = guard is not None or new[0].seq == 1
        mark_stored = partial(self.pii_values.mark_stored, new_pii)
        if not await self._database.write(write, serial=serial, committed=mark_stored):
            return False
        self.hash = columns["hash"]
        for event, stored in zip(new, encoded, strict=True):
            self.state.apply(event)
            if isinstance(event, ev.ToolResult) and not self.erased:
                self._shared.add_result(event, stored)
        self._pubsub.committed(self, new)
        return True

    def _encode(self, new: list[ev.Event]) -> tuple[list[hash_chain.StoredEvent], list[JsonObject]]:
        """Return the events as they are stored, and their rows in the search index."""
        encoded, previous = [], self.hash
        for event in new:
            encoded.append(stored := hash_chain.store(event, previous, self._cipher))
            previous = stored.hash
        return encoded, [row for event in new for row in self._search_rows(event)]

    async def _store_pii_batch(self, seq: int) -> bool:
        """Store some of the new masked values, unless the conversation has been erased."""
        stored: list[str] = []

        def write(connection: sa.Connection) -> None:
            if connection.scalar(_HAS_KEY, {"this": self.conversation}):
                stored.extend(self.pii_values.write(connection, self.id, seq, PII_BATCH))

        mark_stored = partial(self.pii_values.mark_stored, stored)
        await self._database.write(write, serial=True, committed=mark_stored)
        return bool(stored)

    def _is_indexed(self, event: ev.Event) -> bool:
        if isinstance(event, ev.ToolResult) and (call := self.state.calls.get(event.call)):
            return bool(call.approval or call.intent)
        return isinstance(event, ev.ChangeEvent)

    def _is_asked_about(self, event: ev.Event) -> bool:
        call = self.state.calls.get(event.call) if isinstance(event, ev.CallEvent) else None
        return bool(call and (call.approval or call.unknown))

    def _search_rows(self, event: ev.Event) -> list[JsonObject]:
        return [] if self.erased else search.rows_for(self._digest, event, self.pii_values)


def _index_change(connection: sa.Connection, event: ev.Event, started: ev.RunStarted) -> None:
    assert isinstance(event, ev.CallEvent)
    columns = projections.change_columns(event)
    updated = execute_raw(connection, _SET_CHANGE, columns | {"this": event.call}).rowcount
    if not updated and isinstance(event, ev.ChangeEvent):
        place = {"call": event.call, "started": started.at.timestamp()}
        execute_raw(connection, _ADD_CHANGE, columns | place)
    if isinstance(event, ev.Intent):
        if updated:
            execute_raw(connection, _CLEAR_CAPS, {"this": event.call})
        if rows := projections.cap_rows(event):
            execute_raw(connection, _ADD_CAPS, *rows)
            cap_totals.add_usage(connection, event.cap_usage)
