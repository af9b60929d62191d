"""Tells the company's own approval system what waits, until it has heard or nothing waits.

It reads the journal's index, not this process's events, so that a request made from the CLI, or
while every server was down, is told too.
"""

import asyncio
import hmac
import logging
import time
from base64 import b64encode

import httpx2

from mapae import http
from mapae.config.server import WebhookConfig
from mapae.errors import MapaeError
from mapae.journal.changes import Change, undecided
from mapae.journal.records import Records
from mapae.messages import Json, JsonObject
from mapae.server.site import Site
from mapae.server.wire import encoded

POLL_SECONDS = 2.0
TIMEOUT_SECONDS = 10
LONGEST_PAUSE_SECONDS = 300
AT_ONCE = 8
NEVER = 1e18

logger = logging.getLogger("mapae")


class Webhook:
    def __init__(self, site: Site, settings: WebhookConfig) -> None:
        self._site = site
        self._settings = settings
        self._journal = site.runtime.journal
        self._deliveries = Records(self._journal, "webhook")
        """By id: the number of attempts, and when the next is due."""
        self._due: dict[str, float] = {}

    async def work(self) -> None:
        self._due = {id: kept["due"] for id, kept in (await self._deliveries.items()).items()}
        async with http.client(self._site.config) as client:
            while True:
                await self._round(client)
                await asyncio.sleep(POLL_SECONDS)

    async def _round(self, client: httpx2.AsyncClient) -> None:
        waiting = await self._journal.database.read(
            lambda connection: {_id(change): change for change in undecided(connection, None)}
        )
        if over := self._due.keys() - waiting.keys():
            await self._deliveries.put(dict.fromkeys(over))
        self._due = {id: self._due.get(id, 0) for id in waiting}
        # The longest overdue first, so that one which is always refused holds up no other.
        now = time.time()
        queue = iter(sorted((at, id) for id, at in self._due.items() if at <= now))

        async def courier() -> None:
            for _, id in queue:
                try:
                    await self._attempt(client, id, waiting[id])
                except MapaeError as error:
                    self._due[id] = time.time() + LONGEST_PAUSE_SECONDS / 10
                    logger.error("The webhook cannot tell of %s: %s", id, error)

        async with asyncio.TaskGroup() as couriers:
            for _ in range(AT_ONCE):
                couriers.create_task(courier())

    async def _attempt(self, client: httpx2.AsyncClient, id: str, change: Change) -> None:
        if not (notice := await self._notice(change)) or not (number := await self._claim(id)):
            return
        body, stamp = encoded(notice), str(int(time.time()))
        signed = hmac.digest(
            self._settings.secret.encode(), f"{id}.{stamp}.".encode() + body, "sha256"
        )
        headers = {
            "Content-Type": "application/json",
            "Webhook-Id": id,
            "Webhook-Timestamp": stamp,
            "Webhook-Signature": f"v1,{b64encode(signed).decode()}",
        }
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                client.stream(
                    "POST", self._settings.url, content=body, headers=headers, timeout=None
                ) as response,
            ):
                problem = "" if response.is_success else f"status {response.status_code}"
        except (httpx2.HTTPError, TimeoutError) as error:
            problem = type(error).__name__
        self._site.metrics.deliveries.labels("failed" if problem else "delivered").inc()
        if problem:
            logger.warning("The webhook did not take %s (%s), and is tried again.", id, problem)
        pause = min(POLL_SECONDS * 2 ** min(number - 1, 20), LONGEST_PAUSE_SECONDS)
        self._due[id] = time.time() + pause if problem else NEVER
        await self._deliveries.put({id: {"attempts": number, "due": self._due[id]}})

    async def _claim(self, id: str) -> int:
        """The attempt's number, or 0 if another server has made it or is making it."""
        number = 0

        def take(kept: Json) -> Json:
            nonlocal number
            if kept and kept["due"] > time.time():
                return kept
            number = kept["attempts"] + 1 if kept else 1
            return {"attempts": number, "due": time.time() + TIMEOUT_SECONDS + 5}

        self._due[id] = (await self._deliveries.update(id, take))["due"]
        return number

    async def _notice(self, change: Change) -> JsonObject | None:
        """Facts only. Whoever may read the card gets it from the API, as themselves."""
        state = (await self._journal.load(change.run)).state
        call, unknown = state.calls[change.call], change.status == "unknown"
        terms = (call.intent if unknown else None) or call.approval
        # A run at work may yet settle an unknown outcome itself, by its key or a lookup.
        if terms is None or call.settled or (unknown and not state.at_rest):
            return None
        facts = {"call", "run", "tool", "user", "tenant", "needs", "roles", "digest", "at"}
        return {
            "type": "outcome_unknown" if unknown else "approval_needed",
            **terms.model_dump(mode="json", include=facts if unknown else {*facts, "expires"}),
            "audited": call.proposed.audited,
            "url": self._site.link(change.run),
        }


def _id(change: Change) -> str:
    """A call that has to be approved anew is a new notice."""
    return f"{change.call}_{change.status}_{round(change.at * 1000)}"
