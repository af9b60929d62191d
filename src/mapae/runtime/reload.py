"""Applies edits to the config file. An edit is applied completely or not at all."""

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
from mapae.policy.history import ConfigHistory
from mapae.run_context import ConfigState, Services
from mapae.runtime.builder import ServicesBuilder, closer
from mapae.users import User, os_account
from mapae.values import JsonObject

NEEDS_RESTART = ("storage", "engine", "server", "network", "telemetry", "audit")
RETRY_SECONDS = 10
"""How often a rejected file is tried again. The cause may be another file, or a server outage."""
READ_WAIT_SECONDS = 2
"""How long a read waits for a reload before it continues under the old config."""

logger = logging.getLogger("mapae")


class Reloader:
    """Owns the current `Services`, and closes replaced ones once no run uses them."""

    services: Services
    """The services of the last valid config."""

    def __init__(self, builder: ServicesBuilder, file: ConfigWatcher | None) -> None:
        self.file = file
        self.error = ""
        """Why the file was rejected. Changes wait until this is empty."""
        self.needs_restart: list[str] = []
        """The edited sections that keep their old values until a restart."""
        self.checks: list[Callable[[Config], Awaitable[None] | None]] = []
        """Front ends' checks of an edited config. Each may raise `ConfigError`."""
        self.observers: list[Callable[[Services], None]] = []
        self._builder = builder
        self._task: asyncio.Task[None] | None = None
        self._last_attempt = 0.0
        self._use_counts: Counter[int] = Counter()
        self._retired: list[tuple[Services, AsyncExitStack]] = []

    async def open(self, config: Config) -> None:
        self._initial = config
        self.services = await self._builder.build(config, partial(self._state, config), None)

    async def aclose(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
        async with closer(self.services):
            while self._retired:
                await self._retired.pop(0)[1].aclose()

    async def refresh(self, timeout: float | None = None) -> None:
        """Apply the file if it was edited. `timeout` keeps reads from waiting on slow sources."""
        while self.file and self.file.is_edited():
            finished, _ = await asyncio.wait([self._reload_task()], timeout=timeout)
            if not finished or self.error:
                return

    async def reload(self) -> None:
        """Apply the file even if it has not changed."""
        if self._task:  # a running reload may have read an older file
            await asyncio.wait([self._task])
        await asyncio.wait([self._reload_task()])

    async def poll(self) -> None:
        """Apply any edit, retry a rejected file, and close services that are no longer used."""
        await self.refresh()
        if self.error and time.monotonic() - self._last_attempt > RETRY_SECONDS:
            await self.reload()
        # The oldest first, since it may share parts with the next.
        while self._retired and not self._is_in_use(self._retired[0][0]):
            await self._retired.pop(0)[1].aclose()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[Services]:
        """Yield the current services, and keep them open for the duration of the block."""
        services = self.services
        self._use_counts[id(services)] += 1
        try:
            yield services
        finally:
            self._use_counts -= Counter([id(services)])

    def _is_in_use(self, services: Services) -> bool:
        return id(services) in self._use_counts or self._builder.in_flight.has_overdue()

    async def _state(self, config: Config) -> ConfigState:
        await self.refresh()
        if self.services.config is not config:
            return "replaced"
        return "invalid" if self.error else "current"

    def _reload_task(self) -> asyncio.Task[None]:
        """Return the one running reload. It is a task so that it outlives a cancelled caller."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._reload())
        return self._task

    async def _reload(self) -> None:
        assert self.file
        contents = await self.file.settled()
        try:
            await self._apply(self.file, contents)
        except Exception as error:
            is_known = isinstance(error, MapaeError)
            problem = str(error) if is_known else f"It failed with {type(error).__name__}."
            is_new = problem != self.error or contents != self.file.seen
            self.error = problem
            if is_new:
                message = "%s was not applied. Reads continue, and changes wait. %s"
                logger.error(message, self.file.path.name, problem, exc_info=not is_known)
                try:
                    await self._record("config_refused", {"sha256": self.file.sha256(contents)})
                except StorageError as failure:
                    logger.error("%s", failure)
        self.file.seen, self._last_attempt = contents, time.monotonic()

    async def _apply(self, file: ConfigWatcher, contents: Contents) -> None:
        old, written = self.services, self._builder.overrides.apply(await file.load(contents))
        config = written.with_sections_from(self._initial, NEEDS_RESTART)
        for check in self.checks:
            if checking := check(config):
                await checking
        restart = _needing_restart(written, self._initial)
        new = await self._builder.build(config, partial(self._state, config), old)
        try:
            await ConfigHistory(new.journal).record(config, new.config_version)
            facts = {"sha256": file.sha256(contents), **_edits(old.config, config)}
            await self._record("config_reloaded", facts | {"needs_restart": restart})
        except BaseException:
            await closer(new, keep=old).aclose()
            raise
        new.catalog.adopt_sources()
        new.people.configure(config)
        self.services, self.error, self.needs_restart = new, "", restart
        self._retired.append((old, closer(old, keep=new)))
        for observer in self.observers:
            observer(new)
        if restart:
            names = ", ".join(f"`{name}`" for name in restart)
            logger.warning(
                "%s was applied, but the edits to %s need a restart.", file.path.name, names
            )

    async def _record(self, kind: str, facts: JsonObject) -> None:
        await self._builder.journal.administer(User(id=os_account()), kind, facts)


def _needing_restart(written: Config, running: Config) -> list[str]:
    edited = [name for name in written.differences(running) if name in NEEDS_RESTART]
    live = {platform: {"accounts"} for platform in type(written.chat).model_fields}
    is_same_chat = written.chat.model_dump(exclude=live) == running.chat.model_dump(exclude=live)
    return edited if is_same_chat else [*edited, "chat"]


def _edits(old: Config, new: Config) -> JsonObject:
    """Return only the edited names, since values may be secret and facts are not encrypted."""
    edits: JsonObject = {"sections": new.differences(old)}
    for section in ("users", "tools"):
        before, after = (c.model_dump(include={section}, exclude_unset=True) for c in (old, new))
        before, after = before.get(section, {}), after.get(section, {})
        edits[section] = sorted(n for n in before | after if before.get(n) != after.get(n))
    return edits
