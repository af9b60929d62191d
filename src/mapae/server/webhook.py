"""Tells the company's own approval system what waits, until it has heard or nothing waits."""

import asyncio
import hmac
import logging
import time
from base64 import b64encode
from functools import partial

import httpx2

from mapae import http
from mapae.config.server import WebhookConfig
from mapae.gate.late import LateSuccess, LateSuccesses
from mapae.journal.changes import Change
from mapae.journal.parts import Card
from mapae.journal.records import Records
from mapae.server.rounds import NEVER, Rounds
from mapae.server.site import Site
from mapae.server.wire import encoded
from mapae.values import Json, JsonObject

POLL_SECONDS = 2.0
TIMEOUT_SECONDS = 10
LONGEST_PAUSE_SECONDS = 300
AT_ONCE = 8

logger = logging.getLogger("mapae")


class Webhook:
    def __init__(self, site: Site, settings: WebhookConfig) -> None:
        self._site = site
        self._settings = settings
        self._journal = site.runtime.journal
        self._deliveries = Records(self._journal, "webhook")
        """By id: the number of attempts, and when the next is due."""

    async def work(self) -> None:
        rounds = Rounds(self._deliveries, AT_ONCE)
        rounds.due = {id: kept["due"] for id, kept in (await self._deliveries.items()).items()}
        async with http.client(self._site.config, timeout=None) as client:
            while True:
                # A call that has to be approved anew is a new notice.
                waiting: dict[str, Change | LateSuccess] = {
                    f"{change.call}_{change.status}_{round(change.at * 1000)}": change
                    for change in await self._site.runtime.figures.undecided()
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
        self._site.metrics.deliveries.labels("failed" if problem else "delivered").inc()
        due = NEVER
        if problem:
            logger.warning("The webhook did not take %s (%s), and is tried again.", id, problem)
            pause = POLL_SECONDS * 2 ** min(kept["attempts"] - 1, 20)
            due = time.time() + min(pause, LONGEST_PAUSE_SECONDS)
        await self._deliveries.put({id: kept | {"due": due}})
        return due

    async def _post(self, client: httpx2.AsyncClient, id: str, notice: JsonObject) -> str:
        """Gives what went wrong, if anything did."""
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
                client.stream("POST", self._settings.url, content=body, headers=headers) as reply,
            ):
                return "" if reply.is_success else f"status {reply.status_code}"
        except (httpx2.HTTPError, TimeoutError) as error:
            return type(error).__name__

    async def _notice(self, change: Change | LateSuccess) -> JsonObject | None:
        """Facts only. Whoever may read the card gets it from the API, as themselves."""
        url = self._site.link(change.run)
        if isinstance(change, LateSuccess):
            late = change.model_dump(mode="json", exclude={"acknowledged_by"})
            return {"type": "late_success", **late, "url": url}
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
            **({} if unknown or not call.approval else _warnings(call.approval.card)),
            "url": url,
        }


def _warnings(card: Card) -> JsonObject:
    guess = any(origin.guess for origin in card.values)
    return {"why": card.why, "guess": guess, "doubt": card.doubt}
