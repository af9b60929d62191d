"""Check the whole journal against its seals, its keys and its own indexes."""

import hashlib
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mapae.audit.proof import Proof, Report
from mapae.audit.reading import whole_runs
from mapae.audit.sealer import SIGNING, latest
from mapae.audit.seals import Folder
from mapae.audit.storage import begin_snapshot
from mapae.errors import Tampered
from mapae.journal import chain, index
from mapae.journal import events as ev
from mapae.journal.journal import ADMINISTRATION
from mapae.journal.keys import DIGESTS, Cipher, Keys, conversation_key
from mapae.journal.tables import changes, conversations, events, hidden, runs
from mapae.values import JsonObject

_RUNS = (
    sa.select(runs, conversations.c.user.label("owner"), conversations.c.tenant.label("owner_of"))
    .outerjoin(conversations, conversations.c.id == runs.c.conversation)
    .order_by(runs.c.started)
)
_CHANGES = sa.select(changes).where(changes.c.run == sa.bindparam("this"))
_HAS_CHANGES = sa.exists().where(changes.c.run == runs.c.id).label("has_changes")
_HIDDEN = sa.select(hidden).where(hidden.c.run == sa.bindparam("this"))
_HAS_HIDDEN = sa.exists().where(hidden.c.run == runs.c.id).label("has_hidden")


def verify(
    connection: sa.Connection,
    keys: Keys,
    folder: Folder,
    public_key: Ed25519PublicKey | None = None,
    *,
    is_backup: bool = False,
) -> Report:
    """A backup is checked only against the seals that it knows of."""
    # Before the snapshot, so that no seal can speak of events which the snapshot lacks.
    in_folder = 0 if is_backup else folder.last()
    begin_snapshot(connection)
    with Proof() as proof:
        if keys.get(connection, DIGESTS) is None:
            raise Tampered("The key of the digests was removed.")
        last = max(latest(connection).number, in_folder)
        key = public_key or _own_key(connection, keys, last)
        for number in range(1, last + 1):
            if (line := folder.line(number)) is None:
                raise Tampered(f"Seal {number} is missing: there is no {folder.file(number)}.")
            proof.add_seal(line, key, f"Seal {number}")
        for run, rows in whole_runs(connection, _RUNS.add_columns(_HAS_CHANGES, _HAS_HIDDEN)):
            sealed = proof.check_run(run.id, rows)
            _check_indexes(connection, run, rows)
            _check_content(connection, keys, proof, run, rows)
            if not run.unsealed and sealed < len(rows):
                raise Tampered(f"Run {run.id} is marked as sealed, but no seal has its end.")
        proof.check_none_is_left()
        for table in (events, changes):
            strays = sa.select(table.c.run).where(~sa.exists().where(runs.c.id == table.c.run))
            if stray := connection.scalar(strays.limit(1)):
                raise Tampered(f"Run {stray} was deleted from the index, but has {table.name}.")
    return proof.report


def _own_key(connection: sa.Connection, keys: Keys, seals: int) -> Ed25519PublicKey:
    secret = keys.get(connection, SIGNING)
    if secret is None and seals:
        raise Tampered(f"There are {seals} seals, but this database has never signed one.")
    return Ed25519PrivateKey.from_private_bytes(secret or bytes(32)).public_key()


def _check_indexes(connection: sa.Connection, run: Any, rows: Sequence[chain.Stored]) -> None:
    if len(rows) < run.seq or not rows:
        raise Tampered(f"The tail of run {run.id} was cut: it has {len(rows)} events of {run.seq}.")
    columns: JsonObject = {"seq": len(rows), "hash": rows[-1].hash}
    calls: dict[str, JsonObject] = {}
    ended = False
    for row in rows:
        try:
            event = chain.restore(row, b"", None)
        except (ValueError, KeyError, TypeError):
            raise Tampered(f"Event {row.seq} of run {run.id} was edited.") from None
        if (event.run, event.seq) != (run.id, row.seq):
            raise Tampered(f"Event {row.seq} of run {run.id} was moved there from elsewhere.")
        columns |= index.run_columns(event, ended)
        ended = ended or event.type in ("answer", "error")
        if change := index.change_columns(event):
            assert isinstance(event, ev.AboutCall)
            if event.call in calls or isinstance(event, ev.ChangeFacts):
                calls.setdefault(event.call, {"call": event.call}).update(change)

    stored = run._asdict()
    for name, value in columns.items():
        if stored[name] != value:
            raise Tampered(f"The index of runs was edited: the {name} of run {run.id} is wrong.")
    if run.conversation != ADMINISTRATION and (run.owner, run.owner_of) != (run.user, run.tenant):
        raise Tampered(f"The owner of conversation {run.conversation} was edited.")
    found = connection.execute(_CHANGES, {"this": run.id}).all() if run.has_changes else []
    indexed = {change.call: change._asdict() for change in found}
    for call in sorted(calls.keys() | indexed.keys()):
        if calls.get(call) != indexed.get(call):
            raise Tampered(
                f"The index of changes was edited: call {call} is not as its events say."
            )


def _check_content(
    connection: sa.Connection, keys: Keys, proof: Proof, run: Any, rows: Sequence[chain.Stored]
) -> None:
    """Decrypting also shows an event that was forged since the last seal."""
    name = conversation_key(run.conversation)
    if (key := keys.get(connection, name)) is None:
        if not proof.was_erased(name):
            raise Tampered(f"The key of run {run.id} was removed, and no seal records an erasure.")
        return
    cipher, previous = Cipher(key), chain.START
    for row in rows:
        what, content = f"Event {row.seq} of run {run.id}", row.content or b""
        if hashlib.sha256(content).digest() != row.content_hash:
            raise Tampered(f"{what} was edited: its content is not what was written.")
        cipher.decrypt(content, previous + row.facts.encode(), what)
        previous = row.hash
    for masked in connection.execute(_HIDDEN, {"this": run.id}).all() if run.has_hidden else ():
        cipher.decrypt(masked.value, masked.placeholder.encode(), f"A masked value of run {run.id}")
