"""Resumes the waiting runs that an edit to the config, or a revocation, has decided."""

import asyncio
from collections.abc import Callable

from mapae.errors import NotFound, Tampered
from mapae.gate.approvals import decisions
from mapae.journal import events as ev
from mapae.journal.run_log import RunLog
from mapae.journal.user_directory import Revocations
from mapae.runtime.reload import Reloader
from mapae.users import User, os_account

MAX_RUNS = 100_000


class RunResumer:
    def __init__(self, reloader: Reloader, wake: Callable[[str], None]) -> None:
        self._reloader, self._wake = reloader, wake
        self._journal, self._people = reloader.services.journal, reloader.services.people
        self._first = self._reviewed = reloader.services.config
        self._revoked: Revocations | None = None
        self._resumed: set[str] = set()
        self._lock = asyncio.Lock()

    async def review(self, *, everyones: bool = False) -> None:
        """Without `everyones`, which is for servers, it acts only after a reload here."""
        if self._reloader.problem or not (
            everyones or self._reloader.services.config is not self._first
        ):
            return
        async with self._lock:
            config, revoked = self._reloader.services.config, await self._people.revocations()
            if config is not self._reviewed:
                self._resumed.clear()
            await self._resume_held()
            if config is not self._reviewed or revoked != self._revoked:
                await self._resume_orphans(revoked)
            self._reviewed, self._revoked = config, revoked

    async def _resume_held(self) -> None:
        """Those that waited for a valid config. Each once: a worker's file may still be invalid."""
        held = await self._journal.runs(status="waiting", reason="config", limit=MAX_RUNS)
        for row in reversed(held):
            if row.id not in self._resumed:
                if log := await self._readable(row.id):
                    await self._resume(log)
                self._resumed.add(row.id)

    async def _resume_orphans(self, revoked: Revocations) -> None:
        """Those with a change whose requester was removed or revoked. The gate then refuses it."""
        rows = await self._journal.runs(status="waiting", limit=MAX_RUNS)
        gone = {name for name in {row.user for row in rows} if not await self._people.exists(name)}
        for row in rows:
            is_suspect = row.user in gone or revoked.covers(row.user, row.started)
            if is_suspect and (log := await self._readable(row.id)):
                has_change = any(w.reason in ("approval", "paused") for w in log.state.waiting)
                if has_change and await self._people.has_left(log.state.started):
                    await self._resume(log)

    async def _readable(self, run: str) -> RunLog | None:
        """One damaged run must not hold up the others. Whoever opens it is told."""
        try:
            return await self._journal.load(run)
        except (NotFound, Tampered):
            return None

    async def _resume(self, log: RunLog) -> None:
        await decisions.record_control_event(log, ev.Resumed, User(id=os_account()))
        self._wake(log.id)
