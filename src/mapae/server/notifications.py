"""Notifies other systems of pending decisions: a retry queue, and the webhook that uses it.

What waits is read from the journal, not from this process's events, so that a request made from
the CLI, or while every server was down, is told too.
"""

import asyncio
import hmac
import logging
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar

import httpx2

from mapae import http
from mapae.config.server import WebhookConfig
from mapae.errors import MapaeError
from mapae.gate.execution.late_successes import LateSuccess, LateSuccesses
from mapae.journal.event_values import Card
from mapae.journal.indexes.changes import Change
from mapae.journal.kv_store import EncryptedKV
from mapae.server.responses import encode_json
from mapae.server.state import AppState
from mapae.values import Json, JsonObject

NEVER = 1e18
"""When something that has arrived is due again."""
UNREADABLE_SECONDS = 30

T = TypeVar("T")


class NotificationQueue:
    def __init__(self, records: EncryptedKV, at_once: int) -> None:
        """`records` is where the servers note their attempts, by the ids that `make` is given."""
        self._records, self._at_once = records, at_once
        self.due: dict[str, float] = {}

    async def make(
        self, waiting: Mapping[str, T], attempt: Callable[[str, T], Awaitable[float]]
    ) -> None:
        """`attempt` tries to tell of one change, and gives the time at which to try again."""
        if over := self.due.keys() - waiting.keys():
            await self._records.put(dict.fromkeys(over))
        due = self.due = {id: self.due.get(id, 0) for id in waiting}
        # The longest overdue first, so that one which is always refused holds up no other.
        now = time.time()
        queue = iter(sorted((id for id in due if due[id] <= now), key=due.__getitem__))

        async def deliver() -> None:
            for id in queue:
                try:
                    due[id] = await attempt(id, waiting[id])
                except MapaeError as error:
                    due[id] = time.time() + UNREADABLE_SECONDS
                    logging.getLogger("mapae").error("Nobody can be told of %s: %s", id, error)

        async with asyncio.TaskGroup() as group:
            for _ in range(self._at_once):
                group.create_task(deliver())


POLL_SECONDS = 2.0
TIMEOUT_SECONDS = 10
LONGEST_PAUSE_SECONDS = 300
AT_ONCE = 8

logger = logging.getLogger("mapae")


class WebhookNotifier:
    def __init__(self, app_state: AppState, settings: WebhookConfig) -> None:
        self._app_state = app_state
        self._settings = settings
        self._journal = app_state.runtime.journal
        self._deliveries = EncryptedKV(self._journal, "webhook")
        """By id: the number of attempts, and when the next is due."""

    async def work(self) -> None:
        rounds = NotificationQueue(self._deliveries, AT_ONCE)
        rounds.due = {id: kept["due"] for id, kept in (await self._deliveries.items()).items()}
        async with http.client(self._app_state.config, timeout=None) as client:
            while True:
                # A call that has to be approved anew is a new notice.
                waiting: dict[str, Change | LateSuccess] = {
                    f"{change.call}_{change.status}_{round(change.at * 1000)}": change
                    for change in await self._app_state.runtime.figures.undecided()
                }
                for late in await LateSuccesses(self._journal).recent():
                    waiting[f"{late.call}_late_success"] = late
                await rounds.make(waiting, partial(self._attempt, client))
                await asyncio.sleep(POLL_SECONDS)

    async def _attempt(
        self, client: httpx2.AsyncClient, id: str, change: Change | LateSuccess
    ) -> float:
        def claim(kept: Json) -> Json:
            if kept and kept["due"] > time.time():
                return kept
            number = kept["attempts"] + 1 if kept else 1
            return {"attempts": number, "due": time.time() + TIMEOUT_SECONDS + 5}

        if not (notice := await self._notice(change)):
            return 0
        before, kept = await self._deliveries.swap(id, claim)
        if kept == before:  # another server has made this attempt, or is making it
            return float(kept["due"])
        problem = await self._post(client, id, notice)
        self._app_state.metrics.deliveries.labels("failed" if problem else "delivered").inc()
        due = NEVER
        if problem:
            logger.warning("The webhook did not take %s (%s), and is tried again.", id, problem)
            pause = POLL_SECONDS * 2 ** min(kept["attempts"] - 1, 20)
            due = time.time() + min(pause, LONGEST_PAUSE_SECONDS)
        await self._deliveries.put({id: kept | {"due": due}})
        return due

    async def _post(self, client: httpx2.AsyncClient, id: str, notice: JsonObject) -> str:
        """Gives what went wrong, if anything did."""
        body, stamp = encode_json(notice), str(int(time.time()))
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
                client.stream("POST", self._settings.url, content=body, headers=headers) as reply,
            ):
                return "" if reply.is_success else f"status {reply.status_code}"
        except (httpx2.HTTPError, TimeoutError) as error:
            return type(error).__name__

    async def _notice(self, change: Change | LateSuccess) -> JsonObject | None:
        """Facts only. Whoever may read the card gets it from the API, as themselves."""
        url = self._app_state.link(change.run)
        if isinstance(change, LateSuccess):
            late = change.model_dump(mode="json", exclude={"acknowledged_by"})
            return {"type": "late_success", **late, "url": url}
        state = (await self._journal.load(change.run)).state
        call, unknown = state.calls[change.call], change.status == "unknown"
        terms = (call.intent if unknown else None) or call.approval
        # A run at work may yet settle an unknown outcome itself, by its key or a lookup.
        if terms is None or call.settled or (unknown and not state.is_idle):
            return None
        facts = {"call", "run", "tool", "user", "tenant", "needs", "roles", "digest", "at"}
        return {
            "type": "outcome_unknown" if unknown else "approval_needed",
            **terms.model_dump(mode="json", include=facts if unknown else {*facts, "expires"}),
            "audited": call.proposed.audited,
            **({} if unknown or not call.approval else _warnings(call.approval.card)),
            "url": url,
        }


def _warnings(card: Card) -> JsonObject:
    guess = any(origin.guess for origin in card.values)
    return {"why": card.why, "guess": guess, "doubt": card.doubt}
