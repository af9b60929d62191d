"""Starts the runs of `schedules`, once for each tick however many servers there are.

The database holds each schedule's next tick. One server leases a tick that is due, starts its run
with the tick as the idempotency key, and then stores the next tick. If that server dies on the way,
the lease runs out, and whoever repeats the work gets the same run.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from zoneinfo import ZoneInfo

from tzlocal import get_localzone

from mapae.agents.start import RunRequest
from mapae.config import Config
from mapae.config.schedules import next_tick
from mapae.errors import Conflict, MapaeError
from mapae.runtime.store import Store
from mapae.values import Json, JsonObject

LEASE_SECONDS = 30
"""How long one server may take to start a run. A start that failed is retried after this time."""

logger = logging.getLogger("mapae")


class Scheduler:
    def __init__(self, store: Store, start: Callable[[str, RunRequest], Awaitable[str]]) -> None:
        """`start` starts a run as a user, and returns its id."""
        self._store, self._start = store, start
        self._records = store.namespace("schedules")
        self._registered: Config | None = None

    async def start_due(self, config: Config) -> None:
        """Start a run for each schedule whose next tick has come."""
        if config is not self._registered:
            await self._register(config)
        if not config.schedules:
            return
        records = await self._records.items()
        for name in config.schedules:
            if name in records and _is_due(records[name]):
                try:
                    await self._start_tick(config, name)
                except MapaeError as error:  # it must not hold up the other schedules
                    logger.error("The schedule %s did not start, and will retry: %s", name, error)

    async def _register(self, config: Config) -> None:
        """Store the config's cron lines. One that is new or edited has no missed ticks."""
        if removed := (await self._records.items()).keys() - config.schedules.keys():
            await self._records.put(dict.fromkeys(removed))
        for name, schedule in config.schedules.items():
            timing = {"cron": schedule.cron, "zone": config.timezone}
            await self._records.update(name, partial(_with_timing, timing))
        self._registered = config

    async def _start_tick(self, config: Config, name: str) -> None:
        now = time.time()

        def lease(record: Json) -> Json:
            return record | {"lease": now + LEASE_SECONDS} if record and _is_due(record) else record

        before, leased = await self._records.swap(name, lease)
        if leased == before:
            return
        schedule, tick = config.schedules[name], datetime.fromtimestamp(leased["tick"], UTC)
        key = f"schedule {name} {tick.isoformat()}"
        request = RunRequest(schedule.message, schedule.agent, key=key, schedule=name)
        with suppress(Conflict):  # the run exists, and its message has been edited since
            run = await self._start(schedule.user, request)
            for channel, account in _recipients(config, schedule.user).items():
                await self._store.subscribe(channel, run, account, schedule=name)
        following = _scheduled(leased, now)
        await self._records.update(name, lambda record: following if record == leased else record)


def _is_due(record: JsonObject) -> bool:
    return bool(max(record["tick"], record["lease"]) <= time.time())


def _with_timing(timing: JsonObject, record: Json) -> Json:
    is_unchanged = record and timing.items() <= record.items()
    return record if is_unchanged else _scheduled(timing, time.time())


def _scheduled(timing: JsonObject, after: float) -> JsonObject:
    """Return the record for the first tick after a time, which skips any that were missed."""
    zone = ZoneInfo(timing["zone"]) if timing["zone"] else get_localzone()
    return timing | {"tick": next_tick(timing["cron"], zone, after), "lease": 0}


def _recipients(config: Config, user: str) -> dict[str, str]:
    """Return the user's account on each channel that can report a result."""
    accounts = {"webhook": user} if config.server.webhook else {}
    for platform, settings in (("slack", config.chat.slack), ("teams", config.chat.teams)):
        for account, name in settings.accounts.items() if settings else ():
            if name == user:
                accounts.setdefault(platform, account)
    return accounts
