"""Notifies other systems of pending decisions: a retry queue, and the webhook that uses it.

Pending decisions are polled from the journal. In-process events would miss requests made from the
CLI, or while every server was down.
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
from mapae.gate.execution.late_successes import LateSuccess
from mapae.journal.event_values import Card
from mapae.journal.events import ApprovalNeeded
from mapae.journal.indexes.changes import Change
from mapae.journal.kv_store import EncryptedKV
from mapae.runtime import RunRow
from mapae.server.responses import encode_json
from mapae.server.state import AppState
from mapae.values import Json, JsonObject

NEVER = 1e18
"""The retry time of a notification that has been delivered."""
ERROR_RETRY_SECONDS = 30

T = TypeVar("T")
Subject = Change | LateSuccess | RunRow
"""What a webhook notification is about. A `RunRow` is a scheduled run that has ended."""


class NotificationQueue:
    """Tracks when each notification is next due, and retries it until it is delivered."""

    def __init__(self, records: EncryptedKV, concurrency: int) -> None:
        """`records` is where all servers store their delivery attempts, by notification id."""
        self._records, self._concurrency = records, concurrency
        self.due: dict[str, float] = {}

    async def send_due(
        self, waiting: Mapping[str, T], attempt: Callable[[str, T], Awaitable[float]]
    ) -> None:
        """Send the notifications that are due, and forget those that are no longer pending.

        `attempt` tries to send one, and returns the time at which to try again.
        """
        if finished := self.due.keys() - waiting.keys():
            await self._records.put(dict.fromkeys(finished))
        due = self.due = {id: self.due.get(id, 0) for id in waiting}
        # Longest overdue first, so that a notification that always fails blocks no other.
        now = time.time()
        queue = iter(sorted((id for id in due if due[id] <= now), key=due.__getitem__))

        async def deliver() -> None:
            for id in queue:
                try:
                    due[id] = await attempt(id, waiting[id])
                except MapaeError as error:
                    due[id] = time.time() + ERROR_RETRY_SECONDS
                    logging.getLogger("mapae").error("Cannot send notification %s: %s", id, error)

        async with asyncio.TaskGroup() as group:
            for _ in range(self._concurrency):
                group.create_task(deliver())


POLL_SECONDS = 2.0
TIMEOUT_SECONDS = 10
MAX_BACKOFF_SECONDS = 300
MAX_CONCURRENT_DELIVERIES = 8

logger = logging.getLogger("mapae")


class WebhookNotifier:
    """Posts pending decisions to the company's webhook, retrying until delivered or decided."""

    def __init__(self, app_state: AppState, settings: WebhookConfig) -> None:
        self._app_state = app_state
        self._settings = settings
        self._runtime = app_state.runtime
        self._deliveries = self._runtime.store.namespace("webhook")
        """The number of attempts and the next retry time, by notification id."""
        self._scheduled_runs = self._runtime.store.subscriptions("webhook")

    async def work(self) -> None:
        queue = NotificationQueue(self._deliveries, MAX_CONCURRENT_DELIVERIES)
        queue.due = {id: stored["due"] for id, stored in (await self._deliveries.items()).items()}
        async with http.client(self._app_state.config, timeout=None) as client:
            while True:
                # The id includes the time, so a call that needs approval again is sent again.
                waiting: dict[str, Subject] = {
                    f"{change.call}_{change.status}_{round(change.at * 1000)}": change
                    for change in await self._runtime.stats.undecided()
                }
                for late in await self._runtime.late_successes.recent():
                    waiting[f"{late.call}_late_success"] = late
                waiting |= {f"{row.id}_ended": row for row in await self._ended_scheduled_runs()}
                await queue.send_due(waiting, partial(self._attempt, client))
                await asyncio.sleep(POLL_SECONDS)

    async def _ended_scheduled_runs(self) -> list[RunRow]:
        ended = []
        for run in await self._scheduled_runs.items():
            if not (rows := await self._runtime.runs(id=run)):  # retention has removed it
                await self._scheduled_runs.put({run: None})
            ended += [row for row in rows if row.status in ("answered", "stopped")]
        return ended

    async def _attempt(self, client: httpx2.AsyncClient, id: str, change: Subject) -> float:
        def claim(stored: Json) -> Json:
            if stored and stored["due"] > time.time():
                return stored
            number = stored["attempts"] + 1 if stored else 1
            return {"attempts": number, "due": time.time() + TIMEOUT_SECONDS + 5}

        if not (payload := await self._payload(change)):
            return 0
        before, stored = await self._deliveries.swap(id, claim)
        if stored == before:  # another server has made this attempt, or is making it
            return float(stored["due"])
        problem = await self._post(client, id, payload)
        self._app_state.metrics.deliveries.labels("failed" if problem else "delivered").inc()
        due = NEVER
        if problem:
            logger.warning("Webhook delivery of %s failed (%s) and will be retried.", id, problem)
            backoff = POLL_SECONDS * 2 ** min(stored["attempts"] - 1, 20)
            due = time.time() + min(backoff, MAX_BACKOFF_SECONDS)
        await self._deliveries.put({id: stored | {"due": due}})
        if isinstance(change, RunRow) and not problem:
            await self._scheduled_runs.put({change.id: None})
        return due

    async def _post(self, client: httpx2.AsyncClient, id: str, payload: JsonObject) -> str:
        """Send a signed payload. Return a description of the failure, or an empty string."""
        body, timestamp = encode_json(payload), str(int(time.time()))
        signature = hmac.digest(
            self._settings.secret.encode(), f"{id}.{timestamp}.".encode() + body, "sha256"
        )
        headers = {
            "Content-Type": "application/json",
            "Webhook-Id": id,
            "Webhook-Timestamp": timestamp,
            "Webhook-Signature": f"v1,{b64encode(signature).decode()}",
        }
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                client.stream("POST", self._settings.url, content=body, headers=headers) as reply,
            ):
                return "" if reply.is_success else f"status {reply.status_code}"
        except (httpx2.HTTPError, TimeoutError) as error:
            return type(error).__name__

    async def _payload(self, change: Subject) -> JsonObject | None:
        """Build the payload, or return None if there is nothing to send yet.

        It has facts only. The receiver fetches the card from the API with its own credential.
        """
        if isinstance(change, RunRow):
            return await self._scheduled_run_payload(change)
        url = self._app_state.link(change.run)
        if isinstance(change, LateSuccess):
            late = change.model_dump(mode="json", exclude={"acknowledged_by"})
            return {"type": "late_success", **late, "url": url}
        state = (await self._runtime.snapshot(change.run)).state
        call, unknown = state.calls[change.call], change.status == "unknown"
        terms = (call.intent if unknown else None) or call.approval
        # A running run may still reconcile an unknown outcome by itself.
        if terms is None or call.settled or (unknown and not state.is_idle):
            return None
        facts = {"call", "run", "tool", "user", "tenant", "needs", "roles", "digest", "at"}
        return {
            "type": "outcome_unknown" if unknown else "approval_needed",
            **terms.model_dump(mode="json", include=facts if unknown else {*facts, "expires"}),
            "audited": call.proposed.audited,
            **({} if unknown or not call.approval else _warnings(call.approval.card)),
            **({} if unknown or not call.approval else _line(call.approval)),
            "url": url,
        }

    async def _scheduled_run_payload(self, row: RunRow) -> JsonObject | None:
        if not (subscription := await self._scheduled_runs.get(row.id)):
            return None  # another server has delivered it
        return {
            "type": "scheduled_run_ended",
            "schedule": subscription["schedule"],
            **{name: value for name, value in row.to_json().items() if name != "id"},
            "url": self._app_state.link(row.id),
        }


def _line(asked: ApprovalNeeded) -> JsonObject:
    steps = [step.to_json() for step in asked.steps]
    return {"line": steps, "turn": asked.turn, "sent_back": asked.sent_back}


def _warnings(card: Card) -> JsonObject:
    guess = any(origin.guess for origin in card.values)
    return {"why": card.why, "guess": guess, "doubt": card.doubt}
