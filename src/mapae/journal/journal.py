"""The journal: creates, loads and claims runs, and finds those that are due."""

import asyncio
import base64
import hmac
import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import zip_longest
from typing import Any, Self

import sqlalchemy as sa

from mapae.config import Config
from mapae.errors import Cause, NotFound, Refused, Tampered, UsageError
from mapae.journal import clock, pauses
from mapae.journal import events as ev
from mapae.journal.cache import Conversation, ConversationCache
from mapae.journal.database import Database, execute_raw
from mapae.journal.indexes.cap_totals import CapTotals
from mapae.journal.indexes.search import matching
from mapae.journal.pubsub import PubSub
from mapae.journal.run_log import FIRST_EPOCH, EventBatch, RunLog, TransactionCheck
from mapae.journal.security.keys import DIGESTS, Keys, conversation_key
from mapae.journal.security.rollback import RollbackGuard
from mapae.journal.state import RunState
from mapae.journal.stored_runs import stored_runs
from mapae.journal.tables import ADMINISTRATION as ADMINISTRATION
from mapae.journal.tables import conversations, runs
from mapae.users import User, os_account
from mapae.values import Json, JsonObject

MAX_HISTORY_RUNS = 100
"""How many earlier runs of a conversation a new run is shown."""

UNCLAIMED_SECONDS = 5

RUN_ID = "r[a-z2-7]{13}"

_ID = sa.bindparam("this", type_=sa.Text)
_CONVERSATION_OF = sa.select(runs.c.conversation).where(runs.c.id == _ID)
_OWNER = sa.select(conversations.c.user, conversations.c.tenant).where(conversations.c.id == _ID)
_ADD_CONVERSATION = conversations.insert()
_RUN_IDS = [f"run{number}" for number in range(MAX_HISTORY_RUNS)]
_HASHES = sa.select(runs.c.id, runs.c.hash).where(
    runs.c.id.in_([sa.bindparam(name, type_=sa.Text) for name in _RUN_IDS])
)
_LATEST = (
    sa.select(runs.c.id).where(runs.c.conversation == _ID).order_by(runs.c.started.desc())
).limit(MAX_HISTORY_RUNS)
_CLAIM = runs.update().where(runs.c.id == _ID).values(epoch=runs.c.epoch + 1)
_EPOCH = sa.select(runs.c.epoch).where(runs.c.id == _ID)
_DUE = sa.select(runs.c.id).where(
    (runs.c.wake_at <= sa.bindparam("now"))
    | (runs.c.status == "running")  # its wake time is ahead if the clock has stepped back
    | ((runs.c.status == "waiting") & (runs.c.reason == "paused") & ~pauses.IS_PAUSED)
)
_RUNNING = sa.select(sa.func.count()).where(runs.c.status == "running", runs.c.user == _ID)
_IS_DUE = _DUE.where(runs.c.id == _ID)


@dataclass(frozen=True)
class RunRow:
    id: str
    conversation: str
    user: str
    tenant: str
    agent: str
    status: str
    reason: str
    started: datetime
    updated: datetime

    def to_json(self) -> JsonObject:
        times = {"started": self.started.isoformat(), "updated": self.updated.isoformat()}
        return {"run": self.id, **vars(self), **times}


class Journal:
    def __init__(self, database: Database, keys: Keys, digest_key: bytes) -> None:
        self.database = database
        self.keys = keys
        if database.is_sqlite:
            self.pubsub = PubSub()
        else:
            from mapae.journal.pubsub.postgres import PostgresPubSub

            self.pubsub = PostgresPubSub(database, keys)
        self._digest_key = digest_key
        self.cache = ConversationCache()
        self.cap_totals = CapTotals()
        self._unclaimed: dict[str, RunLog] = {}
        self.rollback_guard = RollbackGuard(database, self.digest)

    @classmethod
    async def open(cls, config: Config) -> Self:
        database = Database(config)
        keys = Keys(database.key_file)
        try:
            await database.migrate()
            digest_key = await database.read(lambda connection: keys.get(connection, DIGESTS))
            digest_key = digest_key or await database.write(
                lambda connection: keys.first_use(connection, database.folder), serial=True
            )
        except BaseException:
            await database.aclose()
            raise
        return cls(database, keys, digest_key)

    async def aclose(self) -> None:
        self.cache.close()
        await self.pubsub.aclose()
        await self.database.aclose()

    def digest(self, *parts: Json) -> str:
        """Return an HMAC, so that short values cannot be recovered by brute force."""
        return keyed_digest(self._digest_key, *parts)

    async def new_run(self, user: User, conversation: str | None, key: str = "") -> RunLog:
        """Return an empty log in one of the user's conversations.

        The same `key` gives the same run id.
        """
        seed = self._seed(user, key) if key else None
        name = new_id("c", seed) if conversation is None else conversation
        if not re.fullmatch(r"[\w.:-]{1,128}", name) or name == ADMINISTRATION:
            raise UsageError("A conversation id is up to 128 letters, digits or any of _ . : -")

        def join(connection: sa.Connection) -> RunLog | None:
            if not (owners := execute_raw(connection, _OWNER, {"this": name}).fetchall()):
                return None
            if owners != [(user.id, user.tenant)]:
                raise NotFound(f"{user.id} has no conversation {name}.")
            return self._open_log(connection, new_id("r", seed), name)

        def create(connection: sa.Connection) -> RunLog:
            if log := join(connection):
                return log
            row = {"id": name, "user": user.id, "tenant": user.tenant}
            execute_raw(connection, _ADD_CONVERSATION, row)
            self.keys.get_or_make(connection, conversation_key(name))
            return self._open_log(connection, new_id("r", seed), name)

        log = await self.database.lookup(join) if conversation else None
        log = log or await self.database.write(create, serial=True)
        if log.erased:
            raise Refused(
                f"Conversation {name} was erased; start a new one.",
                cause=Cause.of("conversation_erased"),
            )
        return log

    async def latest_runs(self, conversation: str) -> list[str]:
        """Return the ids of the runs that a new run is shown, oldest first."""
        names = {"this": conversation}
        rows = await self.database.lookup(lambda c: execute_raw(c, _LATEST, names).fetchall())
        return [id for (id,) in reversed(rows)]

    async def is_erased(self, conversation: str) -> bool:
        def check(connection: sa.Connection) -> bool:
            exists = execute_raw(connection, _OWNER, {"this": conversation}).fetchall()
            return bool(exists) and not self.keys.get(connection, conversation_key(conversation))

        return await self.database.lookup(check)

    async def keyed_run(self, user: User, key: str) -> RunLog | None:
        try:
            return await self.load(new_id("r", self._seed(user, key)))
        except NotFound:
            return None

    async def load(self, run: str) -> RunLog:
        log, stored = await self.database.lookup(partial(self._fetch_run, run=run))
        await log.apply_async(stored)
        return log

    def keep_for_claim(self, log: RunLog) -> None:
        """Let the next claim of a run that this log has just created go on with the same log.

        Every other claim raises the epoch, so the first epoch is the creator's alone, and that
        claim needs no transaction.
        """
        self._unclaimed[log.id] = log
        asyncio.get_running_loop().call_later(UNCLAIMED_SECONDS, self._unclaimed.pop, log.id, None)

    async def claim(self, run: str) -> RunLog:
        """Become the run's owner. The previous owner can then record no further steps."""
        if log := self._unclaimed.pop(run, None):
            news = await self.database.lookup(log.fetch_new)
            if news.epoch == FIRST_EPOCH:
                await log.apply_async(news)
                log.epoch = FIRST_EPOCH
                return log

        def raise_epoch(connection: sa.Connection) -> int:
            execute_raw(connection, _CLAIM, {"this": run})
            found = execute_raw(connection, _EPOCH, {"this": run}).fetchall()
            return int(found[0][0]) if found else 0

        epoch = await self.database.write(raise_epoch)
        log = await self.load(run)  # after the transaction, so that it holds up no other writer
        log.epoch = epoch
        return log

    def read_run(self, connection: sa.Connection, run: str) -> RunLog:
        log, stored = self._fetch_run(connection, run)
        log.apply(stored)
        return log

    def read_runs(self, connection: sa.Connection, ids: Iterable[str]) -> dict[str, RunLog]:
        """Load a list's runs in a few queries. A run that is gone or damaged is left out."""
        logs = {}
        for run, rows in stored_runs(connection, ids):
            try:
                name = conversation_key(run.conversation)
                key = self.keys.unwrap(name, run.master, run.wrapped) if run.master else None
                shared = self.cache.with_values(connection, run.conversation, key, run.pii_count)
                (log := self._log(run.id, shared)).apply(EventBatch(run.epoch, rows))
            except (Tampered, ValueError):
                continue
            if 0 < log.seq == run.seq and log.hash == run.hash:
                logs[run.id] = log
        return logs

    async def states(self, conversation: str, wanted: Sequence[str]) -> list[RunState]:
        """Return up to `MAX_HISTORY_RUNS` runs, skipping any that retention has removed.

        The states are shared with other readers, and must not be changed.
        """
        if not wanted:
            return []

        def look_up(connection: sa.Connection) -> tuple[Conversation, dict[str, bytes]]:
            key = self.keys.get(connection, conversation_key(conversation))
            ids = dict(zip_longest(_RUN_IDS, wanted, fillvalue=""))
            hashes = dict(execute_raw(connection, _HASHES, ids).fetchall())
            return self.cache.get(conversation, key), hashes

        shared, hashes = await self.database.lookup(look_up)
        states = []
        for id in filter(hashes.__contains__, wanted):
            if not (cached := shared.runs.get(id)) or cached.hash != hashes[id]:
                log = self._log(id, shared)
                try:
                    await log.apply_async(stored := await self.database.lookup(log.fetch_new))
                except NotFound:
                    continue
                cached = shared.add_run(id, log.state, stored.events)
            states.append(cached.state)
        return states

    async def runs(
        self,
        *,
        limit: int = 50,
        before: datetime | None = None,
        search: str = "",
        **equal: str | None,
    ) -> list[RunRow]:
        """List runs, newest first, filtered by any of `RunRow`'s text fields."""
        query = sa.select(*(runs.c[name] for name in RunRow.__annotations__))
        query = query.filter_by(**{name: v for name, v in equal.items() if v is not None})
        query = query.where(runs.c.conversation != ADMINISTRATION)
        if before:
            query = query.where(runs.c.started < before.timestamp())
        query = query.order_by(runs.c.started.desc()).limit(limit)

        def read(connection: sa.Connection) -> Sequence[sa.Row[Any]]:
            found, text = query, search.strip()
            if named := re.fullmatch(rf"({RUN_ID})(-[\w.]+)?", text.lower()):
                found = query.where(runs.c.id == named[1])
            elif text:
                found = query.where(matching(connection, self.digest, text, runs.c.id))
            return connection.execute(found).all()

        rows = await self.database.read(read)
        return [
            RunRow(**{**row._mapping, "started": _time(row.started), "updated": _time(row.updated)})
            for row in rows
        ]

    async def due(self, run: str | None = None) -> list[str]:
        """Return the runs that are running, have lost their owner, or are past their wake time."""
        query, values = _IS_DUE if run else _DUE, {"now": time.time(), "this": run}
        return await self.database.lookup(lambda c: [id for (id,) in execute_raw(c, query, values)])

    async def latest_time(self, user: str = "") -> datetime:
        """Return a time that covers every run so far, and every decision of the user."""
        return await self.database.lookup(partial(clock.latest_time, user=user))

    async def next_time(self, user: str = "") -> datetime:
        """Return a time that is after every run so far, and after every decision of the user."""
        return await self.database.lookup(partial(clock.next_time, user=user))

    async def paused(self) -> bool:
        return await self.database.lookup(pauses.is_paused)

    async def expiry(self, asked: ev.ApprovalNeeded, *, exact: bool = False) -> datetime:
        """Return when a request expires. Unless `exact`, pauses are added only once it is due."""
        if asked.expires > ev.now() and not exact:
            return asked.expires
        return pauses.extended(asked.expires, asked.at, await self.database.lookup(pauses.spans))

    async def set_paused(self, paused: bool, user: User) -> None:
        switch = partial(pauses.set_paused, by=user.id if paused else None)
        await self.administer(user, "pause" if paused else "unpause", work=switch)

    async def administer(
        self,
        user: User,
        kind: str,
        details: JsonObject | None = None,
        work: TransactionCheck | None = None,
        *,
        agent: str = ADMINISTRATION,
        data: Json = None,
    ) -> None:
        """Record an administrator's action as its own run, in one transaction with `work`."""
        name = conversation_key(ADMINISTRATION)
        key = await self.database.write(lambda c: self.keys.get_or_make(c, name), serial=True)
        log = self._log(new_id("r"), Conversation(ADMINISTRATION, key))
        who: JsonObject = {"user": user.id, "account": os_account()}
        place = who | {"at": await self.next_time(user.id), "tenant": user.tenant}
        record = [
            ev.RunStarted(conversation=ADMINISTRATION, agent=agent, **place),
            ev.Notice(kind=kind, details=details or {}, data=data, **who),
            ev.Answer(),
        ]
        await log.append_if_current(lambda: record, as_owner=False, guard=work)

    def pii_values(
        self, connection: sa.Connection, conversation: str, key: bytes
    ) -> dict[str, str]:
        """Return a copy of a conversation's real values by placeholder."""
        (values := Conversation(conversation, key).pii_values).sync(connection)
        return values

    def _seed(self, user: User, key: str) -> bytes:
        return bytes.fromhex(self.digest("run", user.id, user.tenant, key))

    def _log(self, run: str, conversation: Conversation) -> RunLog:
        return RunLog(self.database, self.pubsub, run, conversation, self.digest)

    def _fetch_run(self, connection: sa.Connection, run: str) -> tuple[RunLog, EventBatch]:
        log = self._open_log(connection, run)
        return log, log.fetch_new(connection)

    def _open_log(
        self, connection: sa.Connection, run: str, conversation: str | None = None
    ) -> RunLog:
        if conversation is None and re.fullmatch(r"\w{1,64}", run):
            found = execute_raw(connection, _CONVERSATION_OF, {"this": run}).fetchall()
            conversation = found[0][0] if found else None
        if conversation is None:
            raise NotFound(f"There is no run {run}.")
        key = self.keys.get(connection, conversation_key(conversation))
        return self._log(run, self.cache.with_values(connection, conversation, key))


def keyed_digest(key: bytes, *parts: Json) -> str:
    canonical = json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()
    # `hmac.digest` lets go of the interpreter's lock so briefly that no waiting thread gets it.
    return hmac.new(key, canonical, "sha256").hexdigest()[:32]


def count_running(connection: sa.Connection, user: str) -> int:
    [(count,)] = execute_raw(connection, _RUNNING, {"this": user}).fetchall()
    return int(count)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def new_id(prefix: str, seed: bytes | None = None) -> str:
    """Return a short id that is easy to read aloud."""
    return prefix + base64.b32encode(seed or os.urandom(10)).decode().lower()[:13]


def call_id(run: str, number: int | str) -> str:
    return f"{run}-{number}"


def run_of(call: str) -> str:
    run, _, number = call.rpartition("-")
    if not run or not number:
        raise NotFound(f"There is no call {call}.")
    return run
