"""Destroy content and keep the facts, so that the chain still verifies."""

from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from mapae.agents import runner
from mapae.audit.database import purge_wal
from mapae.audit.seals import Sealer
from mapae.control_flow import RunAborted
from mapae.errors import NotFound, Refused
from mapae.journal import events as ev
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.journal.run_log import RunLog, Superseded
from mapae.journal.security.keys import conversation_key, destroy, has_key, records_key
from mapae.journal.tables import changes, conversations, runs
from mapae.knowledge.memory.conversation_erasure import forget_conversation
from mapae.knowledge.memory.store import memory_namespace
from mapae.users import User, os_account
from mapae.values import Frozen, JsonObject

SIGN_IN_RECORDS = ("people", "credentials")

UNFINISHED = runs.c.status.in_(("running", "waiting"))
UNSETTLED = changes.c.status.in_(("running", "unknown"))


class ErasureResult(Frozen):
    conversations: int
    cancelled: int
    """How many runs were still working or waiting."""
    copies_in: list[str] = []
    """Other conversations that hold a memory made in it. It is no longer shown there."""


async def erase_user(sealer: Sealer, user: str, by: User) -> ErasureResult:
    journal, space = sealer.journal, memory_namespace(sealer.journal, user)
    theirs = conversations.c.user == user
    erased = await _erase(
        sealer, theirs, by, "erase", {"user": user}, more_keys=[records_key(space)]
    )
    for by_user in SIGN_IN_RECORDS:
        await EncryptedKV(journal, by_user).put({user: None})
    await purge_wal(journal.database)
    return erased


async def delete_conversation(
    sealer: Sealer, name: str, by: User, owner: User | None
) -> ErasureResult:
    journal, this = sealer.journal, conversations.c.id == name
    whose = await owner_of(journal, name)
    if whose is None or (owner and (owner.id, owner.tenant) != (whose.id, whose.tenant)):
        raise NotFound(f"There is no conversation {name}.")
    erased = await _erase(
        sealer, this, by, "delete_conversation", {"conversation": name}, deleted=[name]
    )
    copies_in = await forget_conversation(journal, whose, name)
    await purge_wal(journal.database)
    return erased.model_copy(update={"copies_in": copies_in})


async def owner_of(journal: Journal, conversation: str) -> User | None:
    query = conversations.select().filter_by(id=conversation.replace("\0", "?"))
    row = await journal.database.read(lambda connection: connection.execute(query).first())
    return User(id=row.user, tenant=row.tenant) if row else None


async def _erase(
    sealer: Sealer,
    chosen: sa.ColumnElement[bool],
    by: User,
    kind: str,
    details: JsonObject,
    *,
    more_keys: Sequence[str] = (),
    deleted: Sequence[str] = (),
) -> ErasureResult:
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
        names.extend(connection.scalars(conversations_with_content().where(chosen)))
        destroyed = [*map(conversation_key, names), *more_keys]
        destroy(connection, destroyed)
        sealer.write(connection, erased=destroyed, deleted=deleted)

    cancelled = await journal.database.read(unfinished)
    for run in cancelled:
        await cancel_run(journal, run, by)
    await sealer.key()
    await journal.administer(by, kind, details, work)
    return ErasureResult(conversations=len(names), cancelled=len(cancelled))


def conversations_with_content() -> sa.Select[str]:
    return sa.select(conversations.c.id).where(has_key(conversations.c.id))


async def cancel_run(journal: Journal, run: str, by: User) -> None:
    """End a run here and now, whoever is advancing it, and without calling its pattern."""
    log = await journal.load(run)

    def ask() -> list[ev.Event]:
        if unknown := [call.id for call in log.state.calls.values() if call.unknown]:
            raise _unknown(unknown[0])
        return [] if log.state.ending else [ev.Cancelled(user=by.id, account=os_account())]

    await log.append_if_current(ask, as_owner=False)
    while not log.state.ending:
        log = await journal.claim(run)
        with suppress(Superseded):
            await end_as_cancelled(log, f"Cancelled by {by.id}.")


async def end_as_cancelled(log: RunLog, why: str) -> None:
    """For the run's owner."""
    state, stop = log.state, RunAborted("cancelled", why)
    await log.append_if_current(lambda: [] if state.ending else runner._closing_results(state))
    await log.append_if_current(
        lambda: [] if state.ending else [runner._error_event(state, stop, why, False)]
    )


def _unknown(call: str) -> Refused:
    return Refused(f"Nothing was erased: the outcome of call {call} must be settled first.")
