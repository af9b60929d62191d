"""Background jobs that poll the config file, and resume the waiting runs that an edit affects."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from mapae.config.contract import MAX_MANAGER_LEVELS
from mapae.errors import NotFound, Tampered
from mapae.gate.approvals import decisions
from mapae.gate.approvals.line import PERSON
from mapae.journal import events as ev
from mapae.journal.indexes.stats import Stats
from mapae.journal.run_log import RunLog
from mapae.journal.user_directory import Revocations
from mapae.runtime.reload import Reloader
from mapae.users import User, os_account

POLL_SECONDS = 1
MAX_RUNS = 100_000


class Watcher:
    """Resumes runs that waited for a valid config, or whose requester was removed or revoked."""

    def __init__(self, reloader: Reloader, wake: Callable[[str], None]) -> None:
        self._reloader, self._wake = reloader, wake
        self._journal, self._users = reloader.services.journal, reloader.services.people
        self._initial_config = self._handled_config = reloader.services.config
        self._handled_revocations: Revocations | None = None
        self._resumed: set[str] = set()
        self._lock = asyncio.Lock()

    def watching_file(self) -> AbstractAsyncContextManager[None]:
        """Apply edits to the config file, if there is one, for the duration of the block."""
        return polling(self._poll_file) if self._reloader.file else nullcontext()

    def watching_runs(self) -> AbstractAsyncContextManager[None]:
        """For servers: also react to edits and revocations that other processes have seen."""
        return polling(self._resume_affected)

    async def resume_after_reload(self) -> None:
        """Resume the affected runs, but only if this process has reloaded its config."""
        if self._reloader.services.config is not self._initial_config:
            await self._resume_affected()

    async def _poll_file(self) -> None:
        await self._reloader.poll()
        await self.resume_after_reload()

    async def _resume_affected(self) -> None:
        if self._reloader.error:
            return
        async with self._lock:
            config, revoked = self._reloader.services.config, await self._users.revocations()
            if config is not self._handled_config:
                self._resumed.clear()
            await self._resume_waiting_for_config()
            if config is not self._handled_config or revoked != self._handled_revocations:
                await self._resume_without_requester(revoked)
                await self._resume_with_new_manager()
            self._handled_config, self._handled_revocations = config, revoked

    async def _resume_waiting_for_config(self) -> None:
        """Resume each run only once per config, since a worker's file may still be invalid."""
        held = await self._journal.runs(status="waiting", reason="config", limit=MAX_RUNS)
        for row in reversed(held):
            if row.id not in self._resumed:
                if log := await self._try_load(row.id):
                    await self._resume(log)
                self._resumed.add(row.id)

    async def _resume_without_requester(self, revoked: Revocations) -> None:
        """Resume runs whose requester is gone, so that the gate denies their waiting changes."""
        rows = await self._journal.runs(status="waiting", limit=MAX_RUNS)
        gone = {name for name in {row.user for row in rows} if not await self._users.exists(name)}
        for row in rows:
            is_candidate = row.user in gone or revoked.covers(row.user, row.started)
            if is_candidate and (log := await self._try_load(row.id)):
                has_change = any(w.reason in ("approval", "paused") for w in log.state.waiting)
                if has_change and await self._users.has_left(log.state.started):
                    await self._resume(log)

    async def _resume_with_new_manager(self) -> None:
        """Resume runs that wait for a former manager, so that the gate asks the current one."""
        for change in await Stats(self._journal).undecided():
            named = {role.removeprefix(PERSON) for role in change.roles if role.startswith(PERSON)}
            if named and change.status == "pending":
                requester = await self._users.get(change.user)
                managers = await self._users.managers(requester, MAX_MANAGER_LEVELS)
                if named.isdisjoint(managers) and (log := await self._try_load(change.run)):
                    await self._resume(log)

    async def _try_load(self, run: str) -> RunLog | None:
        """Skip a damaged run so that it blocks no other. Whoever opens it gets the error."""
        try:
            return await self._journal.load(run)
        except (NotFound, Tampered):
            return None

    async def _resume(self, log: RunLog) -> None:
        await decisions.record_control_event(log, ev.Resumed, User(id=os_account()))
        self._wake(log.id)


@asynccontextmanager
async def polling(job: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run `job` every `POLL_SECONDS` for the duration of the block."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await job()
            except Exception:
                logging.getLogger("mapae").exception("A background job failed and will be retried.")

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
