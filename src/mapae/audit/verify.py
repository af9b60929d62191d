"""Verifies the journal against its seals, its keys and its indexes.

`ChainVerifier` has the checks that need no secret, so exports are verified with it too.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Self

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic_core import from_json

from mapae.audit.database import begin_snapshot
from mapae.audit.query import runs_with_events
from mapae.audit.seals import SIGNING_KEY, Seal, SealFolder, last_seal, line_hash
from mapae.errors import Tampered
from mapae.journal import events as ev
from mapae.journal.conversation_items import ConversationItems
from mapae.journal.database import execute_raw
from mapae.journal.indexes import backfill, projections, search
from mapae.journal.indexes.decisions import expected_rows
from mapae.journal.journal import ADMINISTRATION, keyed_digest
from mapae.journal.security import hash_chain
from mapae.journal.security.keys import DIGESTS, Cipher, Keys, conversation_key
from mapae.journal.tables import (
    RUN_INDEXES,
    cap_usage,
    changes,
    conversations,
    decisions,
    events,
    hidden,
    runs,
    search_terms,
)
from mapae.messages import Usage
from mapae.values import Json, JsonObject


@dataclass
class VerifyReport:
    fault: str = ""
    """The first problem found. The counts cover what was checked before it."""
    runs: int = 0
    events: int = 0
    seals: int = 0
    unsealed: int = 0
    """Events that no seal covers yet."""
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.fault

    def to_json(self) -> JsonObject:
        return {"ok": self.ok, **asdict(self)}


class ChainVerifier:
    """Checks the chain of seals, and each run's hash chain against them.

    Add the seals in order, then check the runs. The sealed heads are kept in a temporary database,
    to bound memory. A `Tampered` raised in the `with` block becomes the report's `fault`.
    """

    def __init__(self) -> None:
        self.report = VerifyReport()
        self._last = (0, "")
        """The number and the hash of the last seal."""
        self._sealed = sqlite3.connect("")
        self._sealed.executescript(
            "CREATE TABLE heads (run, seal, seq, hash, PRIMARY KEY (run, seal)) WITHOUT ROWID;"
            "CREATE TABLE erased (name PRIMARY KEY) WITHOUT ROWID"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._sealed.close()
        if isinstance(error, Tampered):
            self.report.fault = str(error)
        return isinstance(error, Tampered)

    def add_seal(
        self, line: bytes, key: Ed25519PublicKey, description: str, *, allow_gaps: bool = False
    ) -> None:
        seal = Seal.read(line, key, description)
        number, previous = self._last
        if seal.number == number + 1 and seal.previous != previous:
            raise Tampered(f"Seal {seal.number} does not follow from seal {number}.")
        if seal.number <= number or (seal.number > number + 1 and not allow_gaps):
            raise Tampered(f"Seal {number + 1} is missing: seal {seal.number} is in its place.")
        if seal.restored is not None:
            self._sealed.execute("DELETE FROM heads")
            self.report.notes.append(
                f"A backup was restored on {seal.at:%Y-%m-%d %H:%M} UTC (seal {seal.number}). "
                f"Events between seal {seal.restored} and then are not in this journal."
            )
        heads = ((run, seal.number, *head) for run, head in seal.heads.items())
        self._sealed.executemany("INSERT INTO heads VALUES (?, ?, ?, ?)", heads)
        self._sealed.executemany("DELETE FROM heads WHERE run = ?", zip(seal.removed))
        self._sealed.executemany("INSERT OR IGNORE INTO erased VALUES (?)", zip(seal.erased))
        self._last = (seal.number, seal.excerpt_of or line_hash(line))
        self.report.seals += 1

    def check_run(self, run: str, rows: Sequence[hash_chain.StoredEvent]) -> int:
        """Check a run's hash chain against the seals. Return how many of its events are sealed."""
        previous = hash_chain.START
        for seq, row in enumerate(rows, 1):
            if row.seq != seq or hash_chain.link(previous, row.facts, row.content_hash) != row.hash:
                raise Tampered(f"Event {seq} of run {run} {_describe_tampering(seq, rows)}.")
            previous = row.hash
        sealed = 0
        query = "SELECT seal, seq, hash FROM heads WHERE run = ? ORDER BY seal"
        for seal, sealed, hash in self._sealed.execute(query, [run]).fetchall():
            if not rows:
                raise Tampered(_deleted_message(run, seal))
            if sealed > len(rows):
                raise Tampered(
                    f"The tail of run {run} was cut: it has {len(rows)} events, "
                    f"and seal {seal} has {sealed}."
                )
            if rows[sealed - 1].hash.hex() != hash:
                raise Tampered(
                    f"Run {run} was edited: its events up to {sealed} are not those of seal {seal}."
                )
        self._sealed.execute("DELETE FROM heads WHERE run = ?", [run])
        self.report.runs += 1
        self.report.events += len(rows)
        self.report.unsealed += len(rows) - sealed
        return sealed

    def check_no_run_missing(self) -> None:
        """Fail if a sealed run was never passed to `check_run`, which means it was deleted."""
        if left := self._sealed.execute("SELECT run, seal FROM heads ORDER BY seal").fetchone():
            raise Tampered(_deleted_message(*left))

    def was_erased(self, key_name: str) -> bool:
        query = "SELECT 1 FROM erased WHERE name = ?"
        return self._sealed.execute(query, [key_name]).fetchone() is not None


def _deleted_message(run: str, seal: int) -> str:
    return f"Run {run} was deleted: seal {seal} has it, and retention did not remove it."


def _describe_tampering(seq: int, rows: Sequence[hash_chain.StoredEvent]) -> str:
    try:
        claimed = [from_json(row.facts)["seq"] for row in rows]
    except (ValueError, KeyError, TypeError):
        return "was edited"
    if seq not in claimed:
        return (
            "was removed"
            if claimed[seq - 1] == seq + 1 or rows[seq - 1].seq > seq
            else "was edited"
        )
    return "was edited" if claimed[seq - 1] == seq else "was reordered"


_RUNS = (
    sa.select(
        runs, conversations.c.user.label("owner"), conversations.c.tenant.label("owner_tenant")
    )
    .outerjoin(conversations, conversations.c.id == runs.c.conversation)
    .order_by(runs.c.started)
)
_THIS = sa.bindparam("this", type_=sa.Text)
_OF_RUN = {table: sa.select(table).where(table.c.run == _THIS) for table in (*RUN_INDEXES, hidden)}
_MASKED = sa.select(hidden.c.value).where(
    hidden.c.conversation == _THIS, hidden.c.placeholder == sa.bindparam("placeholder")
)
_HAS_CHANGES = sa.exists().where(changes.c.run == runs.c.id).label("has_changes")
_HAS_HIDDEN = sa.exists().where(hidden.c.run == runs.c.id).label("has_hidden")


def verify(
    connection: sa.Connection,
    keys: Keys,
    folder: SealFolder,
    public_key: Ed25519PublicKey | None = None,
    *,
    is_backup: bool = False,
) -> VerifyReport:
    """Verify the whole database. A backup is checked only up to its own last seal."""
    # Read the folder before the snapshot, so that no seal covers events that the snapshot lacks.
    in_folder = 0 if is_backup else folder.last()
    begin_snapshot(connection)
    with ChainVerifier() as verifier:
        if (digest_key := keys.get(connection, DIGESTS)) is None:
            raise Tampered("The key of the digests was removed.")
        last = max(last_seal(connection).number, in_folder)
        key = public_key or _stored_public_key(connection, keys, last)
        for number in range(1, last + 1):
            if (line := folder.line(number)) is None:
                raise Tampered(f"Seal {number} is missing: there is no {folder.file(number)}.")
            verifier.add_seal(line, key, f"Seal {number}")
        is_indexed, digest = not backfill.is_due(connection), partial(keyed_digest, digest_key)
        for run, rows in runs_with_events(connection, _RUNS.add_columns(_HAS_CHANGES, _HAS_HIDDEN)):
            sealed = verifier.check_run(run.id, rows)
            facts = _check_indexes(connection, run, rows)
            cipher = _check_content(connection, keys, verifier, run, rows)
            if is_indexed and run.has_changes:
                _check_decisions(connection, run, facts)
                _check_findable(connection, cipher, digest, run, rows, facts)
            if not run.unsealed and sealed < len(rows):
                raise Tampered(f"Run {run.id} is marked as sealed, but no seal has its end.")
        verifier.check_no_run_missing()
        for table in (events, *RUN_INDEXES):
            orphans = sa.select(table.c.run).where(~sa.exists().where(runs.c.id == table.c.run))
            if orphan := connection.scalar(orphans.limit(1)):
                raise Tampered(f"Run {orphan} was deleted from the index, but has {table.name}.")
    return verifier.report


def _stored_public_key(connection: sa.Connection, keys: Keys, seals: int) -> Ed25519PublicKey:
    secret = keys.get(connection, SIGNING_KEY)
    if secret is None and seals:
        raise Tampered(f"There are {seals} seals, but this database has never signed one.")
    return Ed25519PrivateKey.from_private_bytes(secret or bytes(32)).public_key()


def _rows_of(connection: sa.Connection, table: sa.Table, run: Any) -> Iterator[JsonObject]:
    found, names = execute_raw(connection, _OF_RUN[table], {"this": run.id}), table.c.keys()
    return (dict(zip(names, row, strict=True)) for row in found)


def _as_set(rows: Iterable[JsonObject]) -> set[frozenset[tuple[str, Json]]]:
    return {frozenset(row.items()) for row in rows}


def _check_indexes(
    connection: sa.Connection, run: Any, rows: Sequence[hash_chain.StoredEvent]
) -> list[ev.Event]:
    """Rebuild the run's index rows from its facts, and compare them. Return the facts as events."""
    if len(rows) < run.seq or not rows:
        raise Tampered(f"The tail of run {run.id} was cut: it has {len(rows)} events of {run.seq}.")
    columns: JsonObject = {"seq": len(rows), "hash": rows[-1].hash, "usage_hour": None}
    columns |= dict.fromkeys(projections.USAGE_COLUMNS, 0)
    calls: dict[str, JsonObject] = {}
    caps: dict[str, list[JsonObject]] = {}
    facts, ended, usage = [], False, Usage()
    for row in rows:
        try:
            facts.append(event := hash_chain.restore(row, b"", None))
        except (ValueError, KeyError, TypeError):
            raise Tampered(f"Event {row.seq} of run {run.id} was edited.") from None
        if (event.run, event.seq) != (run.id, row.seq):
            raise Tampered(f"Event {row.seq} of run {run.id} was moved there from elsewhere.")
        columns |= projections.run_columns(event, ended)
        ended = ended or event.type in ("answer", "error")
        if isinstance(event, ev.ModelReplied):
            columns |= projections.usage_columns(usage := usage + event.usage, event)
        if change := projections.change_columns(event):
            assert isinstance(event, ev.CallEvent)
            if event.call in calls or isinstance(event, ev.ChangeEvent):
                calls.setdefault(event.call, {"call": event.call, "started": run.started}).update(
                    change
                )
        if isinstance(event, ev.Intent):
            caps[event.call] = projections.cap_rows(event)

    stored = run._asdict()
    for name, value in columns.items():
        if stored[name] != value:
            raise Tampered(f"The index of runs was edited: the {name} of run {run.id} is wrong.")
    if run.conversation != ADMINISTRATION and (run.owner, run.owner_tenant) != (
        run.user,
        run.tenant,
    ):
        raise Tampered(f"The owner of conversation {run.conversation} was edited.")
    found = _rows_of(connection, changes, run) if run.has_changes else []
    indexed = {change["call"]: change for change in found}
    for call in sorted(calls.keys() | indexed.keys()):
        if calls.get(call) != indexed.get(call):
            raise Tampered(
                f"The index of changes was edited: call {call} is not as its events say."
            )
    used = _rows_of(connection, cap_usage, run) if run.has_changes else []
    if _as_set(used) != _as_set(row for rows in caps.values() for row in rows):
        raise Tampered(f"The index of caps was edited: run {run.id} is not as its events say.")
    return facts


def _check_decisions(connection: sa.Connection, run: Any, facts: list[ev.Event]) -> None:
    if _as_set(_rows_of(connection, decisions, run)) != _as_set(expected_rows(facts)):
        raise Tampered(f"The index of decisions was edited: run {run.id} is not as its events say.")


def _check_findable(
    connection: sa.Connection,
    cipher: Cipher | None,
    digest: search.Digest,
    run: Any,
    rows: Sequence[hash_chain.StoredEvent],
    facts: list[ev.Event],
) -> None:
    """Check that nobody has hidden a change from search."""
    intents = [event.seq - 1 for event in facts if isinstance(event, ev.Intent)]
    if not (cipher and intents):
        return
    indexed = {(row["call"], row["term"]) for row in _rows_of(connection, search_terms, run)}
    for at in intents:
        intent = hash_chain.restore(rows[at], rows[at - 1].hash, cipher)
        assert isinstance(intent, ev.Intent)
        real = {
            name: cipher.decrypt(value, name.encode(), "A masked value").decode()
            for name in search.placeholders_in(intent.arguments)
            for (value,) in execute_raw(
                connection, _MASKED, {"this": run.conversation, "placeholder": name}
            ).fetchall()
        }
        for row in search.rows_for(digest, intent, real):
            if row["is_value"] and (row["call"], row["term"]) not in indexed:
                raise Tampered(f"The search index was edited: it hides call {row['call']}.")


def _check_content(
    connection: sa.Connection,
    keys: Keys,
    verifier: ChainVerifier,
    run: Any,
    rows: Sequence[hash_chain.StoredEvent],
) -> Cipher | None:
    """Decrypt the run's content, which also detects an event forged since the last seal.

    Return its cipher, unless it was erased.
    """
    name = conversation_key(run.conversation)
    if (key := keys.get(connection, name)) is None:
        if not verifier.was_erased(name):
            raise Tampered(f"The key of run {run.id} was removed, and no seal records an erasure.")
        return None
    cipher, previous = Cipher(key), hash_chain.START
    for row in rows:
        description, content = f"Event {row.seq} of run {run.id}", row.content or b""
        if hashlib.sha256(content).digest() != row.content_hash:
            raise Tampered(f"{description} was edited: its content is not what was written.")
        plain = cipher.decrypt(content, previous + row.facts.encode(), description)
        if b'"stored"' in plain and (stored := from_json(plain).get("stored")):
            ConversationItems(connection, keys, run.conversation).verify(stored)
        previous = row.hash
    for masked in _rows_of(connection, hidden, run) if run.has_hidden else ():
        name = masked["placeholder"]
        cipher.decrypt(masked["value"], name.encode(), f"A masked value of run {run.id}")
    return cipher
