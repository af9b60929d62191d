"""Destroy content and keep the facts, so that the chain still verifies."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from mapae.agents import ending
from mapae.audit.sealer import Sealer
from mapae.audit.storage import scrub
from mapae.errors import NotFound, Refused, StorageError
from mapae.gate.flow import Stopped
from mapae.journal import events as ev
from mapae.journal.journal import Journal
from mapae.journal.keys import conversation_key
from mapae.journal.log import RunLog, Superseded
from mapae.journal.records import Records
from mapae.journal.tables import changes, conversations, events, hidden, keys, records, runs
from mapae.knowledge.memory.book import space_of
from mapae.knowledge.memory.erasure import forget_conversation
from mapae.messages import JsonObject
from mapae.users import User, os_account

SCRUB_SECONDS = 60
SIGN_IN_RECORDS = ("people", "credentials")

UNFINISHED = runs.c.status.in_(("running", "waiting"))
UNSETTLED = changes.c.status.in_(("running", "unknown"))


@dataclass(frozen=True)
class Erased:
    conversations: int
    cancelled: int
    """How many runs were still working or waiting."""
    copies_in: list[str] = field(default_factory=list)
    """Other conversations that hold a memory made in it. Their model no longer reads it."""

    def to_json(self) -> JsonObject:
        return dict(vars(self))


async def erase_user(sealer: Sealer, user: str, by: User) -> Erased:
    journal, space = sealer.journal, space_of(sealer.journal, user)
    theirs = conversations.c.user == user
    erased = await _erase(sealer, theirs, by, "erase", {"user": user}, [f"records:{space}"])
    for by_user in SIGN_IN_RECORDS:
        await Records(journal, by_user).put({user: None})
    await leave_no_copy(journal)
    return erased


async def delete_conversation(sealer: Sealer, name: str, by: User, owner: User | None) -> Erased:
    journal, this = sealer.journal, conversations.c.id == name.replace("\0", "?")
    row = await journal.database.read(
        lambda c: c.execute(conversations.select().where(this)).first()
    )
    if row is None or (owner and (owner.id, owner.tenant) != (row.user, row.tenant)):
        raise NotFound(f"There is no conversation {name}.")
    erased = await _erase(sealer, this, by, "delete_conversation", {"conversation": name}, [])
    copies_in = await forget_conversation(journal, User(id=row.user, tenant=row.tenant), name)
    await leave_no_copy(journal)
    return replace(erased, copies_in=copies_in)


async def _erase(
    sealer: Sealer,
    chosen: sa.ColumnElement[bool],
    by: User,
    kind: str,
    details: JsonObject,
    more_keys: list[str],
) -> Erased:
    journal = sealer.journal
    in_chosen = runs.c.conversation.in_(sa.select(conversations.c.id).where(chosen))
    names: list[str] = []

    def unfinished(connection: sa.Connection) -> list[str]:
        query = sa.select(changes.c.call).join(runs, runs.c.id == changes.c.run)
        if call := connection.scalar(query.where(in_chosen, UNSETTLED).limit(1)):
            raise _unknown(call)
        return list(connection.scalars(sa.select(runs.c.id).where(in_chosen, UNFINISHED)))

    def work(connection: sa.Connection) -> None:
        if started := unfinished(connection):
            raise Refused(f"Run {started[0]} has just started, so nothing was erased. Try again.")
        names.extend(connection.scalars(with_content().where(chosen)))
        if destroyed := [*map(conversation_key, names), *more_keys]:
            destroy(connection, destroyed)
            sealer.write(connection, erased=destroyed)

    cancelled = await journal.database.read(unfinished)
    for run in cancelled:
        await cancel(journal, run, by)
    await sealer.key()
    await journal.administer(by, kind, details, work)
    return Erased(len(names), len(cancelled))


def with_content() -> sa.Select[str]:
    name = conversation_key("") + conversations.c.id
    return sa.select(conversations.c.id).where(sa.exists().where(keys.c.name == name))


def destroy(connection: sa.Connection, key_names: Sequence[str]) -> None:
    """Remove these keys, and all that they encrypted."""
    for name in key_names:
        kind, _, of = name.partition(":")
        connection.execute(keys.delete().where(keys.c.name == name))
        if kind == "records":
            connection.execute(records.delete().where(records.c.space == of))
        else:
            its = events.c.run.in_(sa.select(runs.c.id).where(runs.c.conversation == of))
            connection.execute(events.update().where(its).values(content=None))
            connection.execute(hidden.delete().where(hidden.c.conversation == of))


async def cancel(journal: Journal, run: str, by: User) -> None:
    """End a run here and now, whoever is advancing it, and without calling its pattern."""
    log = await journal.load(run)

    def ask() -> list[ev.Event]:
        if unknown := [call.id for call in log.state.calls.values() if call.unknown]:
            raise _unknown(unknown[0])
        return [] if log.state.ending else [ev.Cancelled(user=by.id, account=os_account())]

    await log.decide(ask, as_owner=False)
    while not log.state.ending:
        log = await journal.claim(run)
        with suppress(Superseded):
            await close(log, f"Cancelled by {by.id}.")


async def close(log: RunLog, why: str) -> None:
    """For the run's owner."""
    state, stop = log.state, Stopped("cancelled", why)
    await log.decide(lambda: [] if state.ending else ending.closing_results(state))
    await log.decide(lambda: [] if state.ending else [ending.error(state, stop, why, False)])


async def leave_no_copy(journal: Journal) -> None:
    if not await scrub(journal.database, SCRUB_SECONDS):
        raise StorageError(
            "Another program is reading the database, so SQLite's log still holds a copy of "
            "what was destroyed. Close it, and do this again."
        )


def _unknown(call: str) -> Refused:
    return Refused(f"Nothing was erased: the outcome of call {call} must be settled first.")
