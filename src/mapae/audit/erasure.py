"""Erases a user or a conversation. The facts are kept, so the hash chain still verifies."""

from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from mapae.agents import runner
from mapae.audit.database import purge_wal
from mapae.audit.seals import Sealer
from mapae.control_flow import RunAborted
from mapae.errors import Cause, NotFound, Refused
from mapae.journal import events as ev
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.journal.run_log import RunLog, Superseded
from mapae.journal.security.keys import conversation_key, destroy, has_key, records_key
from mapae.journal.tables import changes, conversations, runs
from mapae.journal.uploads import Uploads
from mapae.knowledge.memory.conversation_erasure import forget_conversation
from mapae.knowledge.memory.store import LARGE_MEMORIES, memory_namespace
from mapae.users import User, os_account
from mapae.values import Frozen, JsonObject

SIGN_IN_RECORDS = ("people", "credentials")

UNFINISHED = runs.c.status.in_(("running", "waiting"))
UNSETTLED = changes.c.status.in_(("running", "unknown"))


class ErasureResult(Frozen):
    conversations: int
    cancelled: int
    """How many unfinished runs were cancelled."""
    copies_in: list[str] = []
    """Other conversations that contain a memory made in the erased one. It is hidden there."""


async def erase_user(sealer: Sealer, user: str, by: User) -> ErasureResult:
    journal, space = sealer.journal, memory_namespace(sealer.journal, user)
    belongs_to_user = conversations.c.user == user
    erased = await _erase(
        sealer, belongs_to_user, by, "erase", {"user": user}, extra_keys=[records_key(space)]
    )
    LARGE_MEMORIES.clear()
    await Uploads(journal).clear(user)
    for record_kind in SIGN_IN_RECORDS:
        await EncryptedKV(journal, record_kind).put({user: None})
    await purge_wal(journal.database)
    return erased


async def delete_conversation(
    sealer: Sealer, name: str, by: User, owner: User | None
) -> ErasureResult:
    journal, is_this_conversation = sealer.journal, conversations.c.id == name
    actual_owner = await owner_of(journal, name)
    if actual_owner is None or (
        owner and (owner.id, owner.tenant) != (actual_owner.id, actual_owner.tenant)
    ):
        raise NotFound(f"There is no conversation {name}.")
    erased = await _erase(
        sealer,
        is_this_conversation,
        by,
        "delete_conversation",
        {"conversation": name},
        deleted=[name],
    )
    await Uploads(journal).clear(actual_owner.id)  # they may be copies of its attachments
    copies_in = await forget_conversation(journal, actual_owner, name)
    await purge_wal(journal.database)
    return erased.model_copy(update={"copies_in": copies_in})


async def owner_of(journal: Journal, conversation: str) -> User | None:
    query = conversations.select().filter_by(id=conversation.replace("\0", "?"))
    row = await journal.database.read(lambda connection: connection.execute(query).first())
    return User(id=row.user, tenant=row.tenant) if row else None


async def _erase(
    sealer: Sealer,
    condition: sa.ColumnElement[bool],
    by: User,
    kind: str,
    details: JsonObject,
    *,
    extra_keys: Sequence[str] = (),
    deleted: Sequence[str] = (),
) -> ErasureResult:
    """Cancel the selected conversations' unfinished runs, destroy their keys, and seal that."""
    journal = sealer.journal
    in_selected = runs.c.conversation.in_(sa.select(conversations.c.id).where(condition))
    names: list[str] = []

    def unfinished_runs(connection: sa.Connection) -> list[str]:
        query = sa.select(changes.c.call).join(runs, runs.c.id == changes.c.run)
        if call := connection.scalar(query.where(in_selected, UNSETTLED).limit(1)):
            raise _unknown_outcome_error(call)
        return list(connection.scalars(sa.select(runs.c.id).where(in_selected, UNFINISHED)))

    def destroy_keys(connection: sa.Connection) -> None:
        if started := unfinished_runs(connection):
            raise Refused(
                f"Run {started[0]} has just started, so nothing was erased. Try again.",
                cause=Cause.of("run_just_started"),
            )
        names.extend(connection.scalars(conversations_with_content().where(condition)))
        destroyed = [*map(conversation_key, names), *extra_keys]
        destroy(connection, destroyed)
        sealer.write(connection, erased=destroyed, deleted=deleted)

    cancelled = await journal.database.read(unfinished_runs)
    for run in cancelled:
        await cancel_run(journal, run, by)
    await sealer.key()
    await journal.administer(by, kind, details, destroy_keys)
    journal.cache.clear()
    return ErasureResult(conversations=len(names), cancelled=len(cancelled))


def conversations_with_content() -> sa.Select[str]:
    """Select the conversations whose key has not been destroyed."""
    return sa.select(conversations.c.id).where(has_key(conversations.c.id))


async def cancel_run(journal: Journal, run: str, by: User) -> None:
    """Cancel a run immediately, taking it from any other owner, without running its pattern."""
    log = await journal.load(run)

    def cancel_events() -> list[ev.Event]:
        if unknown := [call.id for call in log.state.calls.values() if call.unknown]:
            raise _unknown_outcome_error(unknown[0])
        return [] if log.state.ending else [ev.Cancelled(user=by.id, account=os_account())]

    await log.append_if_current(cancel_events, as_owner=False)
    while not log.state.ending:
        log = await journal.claim(run)
        with suppress(Superseded):
            await end_as_cancelled(log, f"Cancelled by {by.id}.")


async def end_as_cancelled(log: RunLog, reason: str) -> None:
    """Append the events that end a run as cancelled. The caller must own the run."""
    state, stop = log.state, RunAborted("cancelled", reason)
    await log.append_if_current(lambda: [] if state.ending else runner.closing_results(state))
    await log.append_if_current(
        lambda: [] if state.ending else [runner.error_event(state, stop, reason, False)]
    )


def _unknown_outcome_error(call: str) -> Refused:
    return Refused(
        f"Nothing was erased: the outcome of call {call} must be settled first.",
        cause=Cause.of("settle_first", call=call),
    )
