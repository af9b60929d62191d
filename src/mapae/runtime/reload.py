"""Takes up edits to the config's file, as a whole or not at all."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from mapae.config import Config
from mapae.config.loader import ConfigWatcher, Contents
from mapae.errors import MapaeError, StorageError
from mapae.run_context import ConfigState, Services
from mapae.runtime.builder import ServicesBuilder, closing
from mapae.users import User, os_account
from mapae.values import JsonObject

NEEDS_RESTART = ("storage", "engine", "server", "network", "telemetry", "audit")
RETRY_SECONDS = 10
"""The cause may lie elsewhere: in a file that the config names, or a server that is down."""

logger = logging.getLogger("mapae")


class Reloader:
    services: Services
    """Those of the last valid config."""

    def __init__(self, assembly: ServicesBuilder, file: ConfigWatcher | None) -> None:
        self.file = file
        self.problem = ""
        """Why the file cannot be taken up. Meanwhile changes wait."""
        self.needs_restart: list[str] = []
        """The edited sections that keep their old values until then."""
        self.checks: list[Callable[[Config], Awaitable[None] | None]] = []
        """What a front end checks at its start. Each may raise `ConfigError`."""
        self.observers: list[Callable[[Services], None]] = []
        self._assembly = assembly
        self._task: asyncio.Task[None] | None = None
        self._tried = 0.0
        self._at_work: Counter[int] = Counter()
        self._retired: list[tuple[Services, AsyncExitStack]] = []

    async def open(self, config: Config) -> None:
        self._first = config
        self.services = await self._assembly.build(config, partial(self._state, config), None)

    async def aclose(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
        async with closing(self.services):
            while self._retired:
                await self._retired.pop(0)[1].aclose()

    async def refresh(self, most_seconds: float | None = None) -> None:
        """Take up the file if it was edited. A read need not wait for a slow source to open."""
        while self.file and self.file.is_edited():
            finished, _ = await asyncio.wait([self._reloading()], timeout=most_seconds)
            if not finished or self.problem:
                return

    async def reload(self) -> None:
        """Even if the file is as it was."""
        if self._task:  # it may have read the file before this was asked
            await asyncio.wait([self._task])
        await asyncio.wait([self._reloading()])

    async def tend(self) -> None:
        """For a timer: notice an edit, try a refused file again, and close what is out of use."""
        await self.refresh()
        if self.problem and time.monotonic() - self._tried > RETRY_SECONDS:
            await self.reload()
        # The oldest first, since it may share parts with the next.
        while self._retired and not self._is_in_use(self._retired[0][0]):
            await self._retired.pop(0)[1].aclose()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[Services]:
        """Today's services, which stay open while the block lasts."""
        services = self.services
        self._at_work[id(services)] += 1
        try:
            yield services
        finally:
            self._at_work -= Counter([id(services)])

    def _is_in_use(self, services: Services) -> bool:
        return id(services) in self._at_work or self._assembly.sending.has_overdue()

    async def _state(self, config: Config) -> ConfigState:
        await self.refresh()
        if self.services.config is not config:
            return "replaced"
        return "invalid" if self.problem else "current"

    def _reloading(self) -> asyncio.Task[None]:
        """One at a time, and in a task of its own: whoever asked may go away."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._reload())
        return self._task

    async def _reload(self) -> None:
        assert self.file
        contents = await self.file.settled()
        try:
            await self._take_up(self.file, contents)
        except Exception as error:
            is_known = isinstance(error, MapaeError)
            problem = str(error) if is_known else f"It failed with {type(error).__name__}."
            is_new = problem != self.problem or contents != self.file.seen
            self.problem = problem
            if is_new:
                said = "%s is not taken up. Reads go on, and changes wait. %s"
                logger.error(said, self.file.path.name, problem, exc_info=not is_known)
                try:
                    await self._record("config_refused", {"sha256": self.file.sha256(contents)})
                except StorageError as failure:
                    logger.error("%s", failure)
        self.file.seen, self._tried = contents, time.monotonic()

    async def _take_up(self, file: ConfigWatcher, contents: Contents) -> None:
        old, written = self.services, await file.load(contents)
        config = written.with_sections_from(self._first, NEEDS_RESTART)
        for check in self.checks:
            if checking := check(config):
                await checking
        restart = _needing_restart(written, self._first)
        new = await self._assembly.build(config, partial(self._state, config), old)
        try:
            facts = {"sha256": file.sha256(contents), **_edits(old.config, config)}
            await self._record("config_reloaded", facts | {"needs_restart": restart})
        except BaseException:
            await closing(new, keep=old).aclose()
            raise
        new.catalog.adopt_sources()
        new.people.configure(config)
        self.services, self.problem, self.needs_restart = new, "", restart
        self._retired.append((old, closing(old, keep=new)))
        for observer in self.observers:
            observer(new)
        if restart:
            names = ", ".join(f"`{name}`" for name in restart)
            logger.warning(
                "%s is taken up, but the edits to %s need a restart.", file.path.name, names
            )

    async def _record(self, kind: str, facts: JsonObject) -> None:
        await self._assembly.journal.administer(User(id=os_account()), kind, facts)


def _needing_restart(written: Config, running: Config) -> list[str]:
    edited = [name for name in written.differences(running) if name in NEEDS_RESTART]
    live = {platform: {"accounts"} for platform in type(written.chat).model_fields}
    is_same_chat = written.chat.model_dump(exclude=live) == running.chat.model_dump(exclude=live)
    return edited if is_same_chat else [*edited, "chat"]


def _edits(old: Config, new: Config) -> JsonObject:
    """Names only: the values may be secret, and the record's facts are in the clear."""
    edits: JsonObject = {"sections": new.differences(old)}
    for section in ("users", "tools"):
        before, after = (c.model_dump(include={section}, exclude_unset=True) for c in (old, new))
        before, after = before.get(section, {}), after.get(section, {})
        edits[section] = sorted(n for n in before | after if before.get(n) != after.get(n))
    return edits
