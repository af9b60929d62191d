"""Backup and restore.

A backup is one SQLite file, whichever database is in use: a snapshot of every table, plus the
seals. Changes may have run since it was made, so restored runs never resend one automatically.
"""

import logging
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from mapae.audit.database import copy_tables, open_database, purge_wal, with_storage
from mapae.audit.erasure import UNFINISHED, end_as_cancelled, owner_of
from mapae.audit.seals import Sealer, SealFolder, last_seal, seal_folder
from mapae.audit.verify import verify
from mapae.config import Config
from mapae.errors import Refused, Tampered, UsageError
from mapae.gate.execution.results import call_fields, gate_result
from mapae.journal import events as ev
from mapae.journal.database import Database
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog, Superseded
from mapae.journal.security.keys import destroy
from mapae.journal.security.rollback import BEHIND, RollbackGuard
from mapae.journal.state import Call, RunState
from mapae.journal.tables import has_runs, runs
from mapae.knowledge.memory.conversation_erasure import forget_conversation
from mapae.users import User, os_account
from mapae.values import Frozen, JsonObject

seal_files = sa.Table(
    "seal_files",
    sa.MetaData(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("line", sa.LargeBinary, nullable=False),
)


def _sqlite_url(file: Path) -> str:
    return sa.URL.create("sqlite", database=str(file.absolute())).render_as_string()


async def backup(config: Config, sealer: Sealer, file: Path, by: User) -> None:
    if file.exists():
        raise UsageError(f"{file} exists already; name a new file for the backup.")
    journal = sealer.journal

    def copy(target: sa.Connection) -> None:
        copy_tables(journal.database, target)
        seal_files.create(target)
        for number in range(1, last_seal(target).number + 1):
            if line := sealer.folder.line(number):
                target.execute(seal_files.insert(), {"number": number, "line": line})

    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
            await journal.administer(by, "backup")
            await sealer.seal()
            draft = Path(folder, "backup")
            draft.touch(0o600)
            async with open_database(with_storage(config, url=_sqlite_url(draft))) as database:
                await database.write(copy)
            draft.rename(file)
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}.") from error


@asynccontextmanager
async def open_copy(config: Config, file: Path, database: Database) -> AsyncIterator[Journal]:
    """Open a temporary, writable copy of a backup, migrated to the current schema."""
    with tempfile.TemporaryDirectory(dir=database.folder, prefix=".") as scratch:
        try:
            copy = shutil.copyfile(file, Path(scratch, "backup"))
        except OSError as error:
            raise UsageError(f"{file} cannot be read: {error.strerror}.") from error
        engine = sa.create_engine(_sqlite_url(copy), poolclass=sa.NullPool)
        try:
            is_backup = sa.inspect(engine).has_table(seal_files.name)
        except sa.exc.DatabaseError:
            is_backup = False
        if not is_backup:
            raise UsageError(f"{file} is damaged, or was not made by `mapae backup`.")
        copy_config = with_storage(
            config, url=_sqlite_url(copy), key=str(database.key_file.absolute())
        )
        async with aclosing(await Journal.open(copy_config)) as journal:
            yield journal


MAY_HAVE_RUN = "A backup was restored, and this may have run after it was made. Do not repeat it."


class RestoreResult(Frozen):
    paused: bool = True
    unknown: list[str] = []
    """Calls whose outcome a person must resolve."""
    stopped: list[str] = []
    """Runs that were stopped because they were running with no change in progress."""


async def restore(
    config: Config, file: Path, by: User, *, replace: bool = False, unverified: bool = False
) -> RestoreResult:
    """Restore a backup. It is prepared in a copy, then written in one transaction."""
    async with open_database(config) as database, open_copy(config, file, database) as copy:
        if not replace and await database.read(has_runs):
            raise Refused(
                "The database holds runs. Restore into an empty one, or give --replace to "
                "lose all that it holds."
            )
        folder = seal_folder(config, database)
        last = await copy.database.read(lambda connection: _restore_seal_files(connection, folder))
        report = await copy.database.read(lambda c: verify(c, copy.keys, folder, is_backup=True))
        if report.fault and not unverified:
            raise Tampered(
                f"The backup does not verify. {report.fault} "
                "Give --unverified to restore it even so."
            )
        sealer, mark = Sealer(copy, folder), RollbackGuard(database, copy.digest)
        restored, erased = await _prepare_restore(sealer, by, last, verified=report.ok)

        def replace_contents(target: sa.Connection) -> None:
            copy_tables(copy.database, target)
            _reseal(target, sealer, mark, last, erased)

        await database.write(replace_contents, serial=True)
        await mark.save()
        await purge_wal(database)
    return restored


async def restore_if_behind(sealer: Sealer) -> None:
    """Treat a database that was rolled back as a restored backup. Until then it refuses changes."""
    journal, folder = sealer.journal, sealer.folder
    database, mark = journal.database, journal.rollback_guard
    if not await database.read(mark.is_ahead):
        return
    from filelock import AsyncFileLock  # slow to import, and rarely needed

    async with AsyncFileLock(database.folder / "restore.lock"):
        if not await database.read(mark.is_ahead):
            return
        report = await database.read(lambda c: verify(c, journal.keys, folder, is_backup=True))
        if report.fault:
            raise Tampered(
                f"{BEHIND} It does not verify, so it takes no changes. {report.fault} "
                "To go on with it even so, stop all servers and workers, and run "
                "`mapae backup FILE` and `mapae restore --replace --unverified FILE`."
            )
        last = (await database.read(last_seal)).number
        restored, erased = await _prepare_restore(
            sealer, User(id=os_account()), last, verified=True
        )
        await database.write(lambda c: _reseal(c, sealer, mark, last, erased), serial=True)
        await mark.save()
    logging.getLogger("mapae").error(
        "%s Changes are paused until `mapae unpause`. Unfinished changes, which may have run "
        "since: %d (see `mapae approvals`). Runs that were working, and are now stopped: %d.",
        BEHIND,
        len(restored.unknown),
        len(restored.stopped),
    )
    if erased:
        await purge_wal(database)


async def _prepare_restore(
    sealer: Sealer, by: User, last: int, *, verified: bool
) -> tuple[RestoreResult, list[str]]:
    """Pause changes and suspend unfinished runs. Also return the keys erased since the backup."""
    journal = sealer.journal
    await journal.set_paused(True, by)
    await journal.administer(by, "restore", {"seal": last, "verified": verified})
    await sealer.key()
    return await _suspend_runs(journal), await _erase_again(journal, sealer.folder, last)


def _restore_seal_files(connection: sa.Connection, folder: SealFolder) -> int:
    for number, line in connection.execute(sa.select(seal_files)):
        if (existing := folder.line(number)) is None:
            folder.add(number, line)
        elif existing != line:
            raise Refused(
                f"{folder.file(number)} is not the backup's seal {number}. "
                "Set `audit.seals` to that installation's folder, or to an empty one."
            )
    return last_seal(connection).number


async def _suspend_runs(journal: Journal) -> RestoreResult:
    restored = RestoreResult()
    query = sa.select(runs.c.id).where(UNFINISHED).order_by(runs.c.started)
    for run in await journal.database.read(lambda connection: connection.scalars(query).all()):
        while not await _suspend_run(await journal.claim(run), restored):
            pass
    return restored


async def _suspend_run(log: RunLog, restored: RestoreResult) -> bool:
    """Mark a run's changes unknown, or stop it. Return False if another process claimed it."""
    with suppress(Superseded):
        if unknown := await _mark_unknown(log):
            restored.unknown.extend(unknown)
        elif not log.state.is_idle:
            await end_as_cancelled(
                log, "A backup was restored, and this run may have gone on after it."
            )
            restored.stopped.append(log.id)
        return True
    return False


async def _mark_unknown(log: RunLog) -> list[str]:
    state = log.state
    calls = [
        call
        for call in state.calls.values()
        if not call.settled and not call.denial
        if call.is_change and call.proposed.source != ev.INTERNAL_SOURCE
    ]
    for call in calls:
        if not (call.intent or call.approval):
            # Who may resolve the call is read from its intent or approval. Record an intent without
            # a key, which sends nothing.
            who = {"user": state.started.user, "tenant": state.started.tenant}
            terms = {"digest": "", "key": "", **_reviewed_terms(state, call)}
            await log.append(ev.Intent(**call_fields(call), **who, **terms))
        await log.append(gate_result(call, "unknown", "restore", MAY_HAVE_RUN))
    await log.append(*(ev.Waiting(call=c.id, reason="unknown", text=MAY_HAVE_RUN) for c in calls))
    return [call.id for call in calls]


def _reviewed_terms(state: RunState, call: Call) -> JsonObject:
    """For a row of a batch, return what bars its repeat and says who may settle it."""
    review = state.calls.get(call.proposed.batch)
    if not (review and review.approval and (batch := review.approval.card.batch)):
        return {}
    row, last = batch.rows[call.proposed.row - 1], review.approval.steps[-1]
    return {"digest": row.digest, "same": row.same, "roles": last.roles, "needs": last.needs}


async def _erase_again(journal: Journal, folder: SealFolder, last: int) -> list[str]:
    """Delete again the memories deleted since the backup, and return the keys to destroy again."""
    erased = []
    for seal in filter(None, map(folder.peek, range(last + 1, folder.last() + 1))):
        erased += seal.erased
        for conversation in seal.deleted:
            if owner := await owner_of(journal, conversation):
                await forget_conversation(journal, owner, conversation)
    return erased


def _reseal(
    target: sa.Connection, sealer: Sealer, mark: RollbackGuard, last: int, erased: list[str]
) -> None:
    """Write the seal that records the restore, then seal every run again."""
    mark.catch_up(target)
    destroy(target, erased)
    target.execute(runs.update().values(unsealed=True))
    sealer.write(target, restored=last)
    while sealer.seal_heads(target):
        pass
