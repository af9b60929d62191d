"""`runtime.audit`: the entry point to all audit operations. Callers must check roles first."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import aclosing, asynccontextmanager, closing, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal, Self

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mapae.audit import erasure
from mapae.audit.backup import backup, restore_if_behind
from mapae.audit.changes import ChangeReader, ChangeRecord, with_arguments
from mapae.audit.damage import DamageCheck, FailedVerification, failed_verification, store_verdict
from mapae.audit.database import begin_snapshot
from mapae.audit.erasure import ErasureResult
from mapae.audit.export import write_csv, write_jsonl
from mapae.audit.maintenance import migrate, rotate_key
from mapae.audit.query import Query, Trail, build_trail, change_states, matching_runs
from mapae.audit.retention import RetentionJob
from mapae.audit.seals import SealChecker, Sealer, SealState, last_seal, seal_folder
from mapae.audit.verify import VerifyReport, verify
from mapae.config import Config
from mapae.config.base import max_length
from mapae.errors import StorageError, Tampered
from mapae.journal.indexes.backfill import backfill
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.security.rollback import BEHIND
from mapae.journal.stored_runs import BATCH_SIZE
from mapae.journal.tables import runs
from mapae.privacy.vault import Policy
from mapae.tools import Tool
from mapae.users import User

logger = logging.getLogger("mapae")


class Audit:
    def __init__(self, config: Config, journal: Journal) -> None:
        self.config = config
        self.journal = journal
        self._database = journal.database
        self._folder = seal_folder(config, journal.database)
        self._sealer = Sealer(journal, self._folder)
        self._checker = SealChecker(journal, self._folder)
        self._can_restore = True

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config) -> AsyncIterator[Self]:
        """Open the audit trail without a runtime, so no model or tool source is needed."""
        async with aclosing(await Journal.open(config)) as journal:
            yield cls(config, journal)

    # Called by the runtime.

    def configure(self, config: Config, tools: Iterable[Tool]) -> None:
        """Apply the config and the tools' cap windows. Called at startup and after each reload."""
        self.config = config
        caps = [
            max_length(cap.within).total_seconds() for tool in tools for cap in tool.contract.caps
        ]
        self._retention = RetentionJob(config, self._sealer, max(caps, default=0))

    @asynccontextmanager
    async def background_tasks(self, tools: Iterable[Tool]) -> AsyncIterator[None]:
        """Seal and apply retention periodically while the context is open, and seal on exit."""
        self.configure(self.config, tools)
        await self._restore_if_behind()
        await _log_storage_errors(self._retention.apply())
        task = asyncio.create_task(self._maintenance_loop())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            await _log_storage_errors(self.seal())

    async def check(self, log: RunLog) -> None:
        """Check a newly claimed run against its seals, and end it if its content was erased."""
        await self._checker.check(log)
        if log.erased:
            await erasure.end_as_cancelled(log, "Its conversation was erased.")

    async def _restore_if_behind(self) -> None:
        """Recover from a rollback. A journal that fails verification stays behind its mark."""
        try:
            if self._can_restore:
                await restore_if_behind(self._sealer)
        except Tampered as error:
            self._can_restore = False
            logger.error("%s", error)

    async def _maintenance_loop(self) -> None:
        within, more = self.config.audit.seal_within.total_seconds(), False
        while True:
            await asyncio.sleep(0.1 if more else within / 4)
            await _log_storage_errors(self._restore_if_behind())  # for example after a failover
            await _log_storage_errors(self._sealer.seal(min_interval=within / 2))
            more = await _log_storage_errors(self._retention.apply())

    # Queries.

    async def search(
        self, query: Query, *, limit: int = 50, before: datetime | None = None
    ) -> list[Trail]:
        """Return the matching runs with all their events, newest first."""
        if before and not (query.until and query.until.timestamp() < before.timestamp()):
            query = query.model_copy(update={"until": before})

        def read(connection: sa.Connection) -> list[Trail]:
            check, trails = DamageCheck(connection, self.journal.keys), []
            selection = query.select_by_index(connection, self.journal.digest)
            with matching_runs(
                connection, query, selection.order_by(runs.c.started.desc())
            ) as found:
                for run, rows in islice(found, limit):
                    is_damaged = check.is_damaged(run, rows)
                    trail = build_trail(run, rows, is_damaged=is_damaged)
                    trails.append(
                        trail if is_damaged else trail.changed(changes=change_states(rows))
                    )
            return trails

        await backfill(self.journal)
        return await self._database.read(read)

    async def changes(
        self, query: Query, *, limit: int = 50, after: str = ""
    ) -> list[ChangeRecord]:
        """Return the matching changes, newest first. `after` is the previous page's last call."""
        policy = Policy(self.config, self.journal.digest)

        def read(connection: sa.Connection) -> list[tuple[ChangeRecord, RunLog | None]]:
            reader = ChangeReader(connection, self.journal, self.config.zone)
            with closing(reader.find(query, after, min(limit, BATCH_SIZE))) as found:
                return list(islice(found, limit))

        await backfill(self.journal)
        return [
            await with_arguments(self.journal, policy, change, log) if log else change
            for change, log in await self._database.read(read)
        ]

    async def failed_verification(self) -> FailedVerification | None:
        """Return the fault that the last verification found, if it found one."""
        return await self._database.read(failed_verification)

    async def seals(self) -> SealState:
        return await self._database.read(self._sealer.state)

    async def verify(self, public_key: Ed25519PublicKey | None = None) -> VerifyReport:
        """Check the whole journal against its seals, and report the first problem."""
        keys = self.journal.keys
        report = await self._database.read(lambda c: verify(c, keys, self._folder, public_key))
        if report.ok and await self._database.read(self.journal.rollback_guard.is_ahead):
            report.fault = f"{BEHIND} The next start treats it as a restored backup."
        elif not public_key and (report.fault or await self.failed_verification()):
            # A fault under a caller's key is not kept, since that key may simply be the wrong one.
            with suppress(StorageError):  # a read-only copy can be verified too
                await self._database.write(lambda c: store_verdict(c, report.fault), serial=True)
        return report

    async def public_key(self) -> str:
        """Return the PEM public key that verifies seals and exports."""
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        key = (await self._sealer.key()).public_key()
        return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    # Operations. Each is recorded in the journal and sealed.

    async def seal(self) -> None:
        await self._sealer.seal()

    async def export(
        self, file: BinaryIO, query: Query, *, by: User, format: Literal["jsonl", "csv"] = "jsonl"
    ) -> int:
        """Write the matching runs to `file`, and return how many there were."""
        if query.value:
            await backfill(self.journal)
        await self.journal.administer(by, "export", query.to_json() | {"format": format})
        await self.seal()
        key = await self._sealer.key()

        def write(connection: sa.Connection) -> int:
            begin_snapshot(connection)
            last = last_seal(connection).number
            selection = query.select(connection, self.journal.digest).order_by(runs.c.started)
            check, zone = DamageCheck(connection, self.journal.keys), self.config.zone
            with matching_runs(connection, query, selection) as found:
                if format == "csv":
                    trails = (build_trail(*run, is_damaged=check.is_damaged(*run)) for run in found)
                    return write_csv(file, trails, zone)
                return write_jsonl(file, found, query, self._folder, last, key, zone)

        return await self._database.read(write)

    async def erase_user(self, user: str, *, by: User) -> ErasureResult:
        erased = await erasure.erase_user(self._sealer, user, by)
        await self.seal()
        return erased

    async def delete_conversation(
        self, conversation: str, *, by: User, owner: User | None = None
    ) -> ErasureResult:
        """Erase one conversation. If `owner` is given, it must belong to that user."""
        erased = await erasure.delete_conversation(self._sealer, conversation, by, owner)
        await self.seal()
        return erased

    async def backup(self, file: Path, *, by: User) -> None:
        await backup(self.config, self._sealer, file, by)

    async def migrate(self, url: str, *, by: User) -> VerifyReport:
        return await migrate(self.config, self._sealer, url, by)

    async def rotate_key(self, *, by: User) -> None:
        await rotate_key(self.journal, by)
        await self.seal()


async def _log_storage_errors(job: Awaitable[bool | None]) -> bool:
    """Log a storage error instead of raising it, so that runs continue and the job is retried."""
    try:
        return bool(await job)
    except StorageError as error:
        logger.error("Sealing or retention failed, and will be retried: %s", error)
        return False
