"""Brings answers to those who asked, and cards to those who may decide."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from mapae.errors import MapaeError
from mapae.gate.approvals.inbox import pending
from mapae.gate.approvals.requests import may_decide
from mapae.gate.execution.late_successes import LateSuccess, LateSuccesses
from mapae.journal import events as ev
from mapae.journal.indexes.changes import Change
from mapae.journal.kv_store import EncryptedKV
from mapae.journal.state import RunState
from mapae.server.chat.posts import Post, PostBuilder, Send
from mapae.server.notifications import NEVER, NotificationQueue
from mapae.server.state import AppState
from mapae.values import Json, JsonObject

POLL_SECONDS = 2.0
RETRY_SECONDS = 30.0
GIVE_UP_SECONDS = 24 * 3600

logger = logging.getLogger("mapae")


class ChatNotifier:
    def __init__(self, app_state: AppState, platform: str, writer: PostBuilder, send: Send) -> None:
        self._runtime, self._journal = app_state.runtime, app_state.runtime.journal
        self._platform, self._writer, self._send = platform, writer, send
        # Each record has `due`: by post, when it may be tried again.
        self._runs = EncryptedKV(self._journal, f"{platform} runs")
        self._cards = EncryptedKV(self._journal, f"{platform} cards")
        self._told: dict[str, object] = {}
        """By run: when it had last changed, as far as its requester knows."""
        self._news = asyncio.Event()
        self._journal.pubsub.observers.append(self._observe)

    @property
    def _accounts(self) -> Mapping[str, str]:
        settings = getattr(self._runtime.config.chat, self._platform)
        return settings.accounts if settings else {}

    def user_of(self, account: str) -> str | None:
        return {known.lower(): user for known, user in self._accounts.items()}.get(account.lower())

    async def watch(self, run: str, account: str, thread: str) -> None:
        first = {"account": account, "thread": thread, "due": {}}
        await self._runs.update(run, lambda kept: kept or first)
        self._news.set()

    async def work(self) -> None:
        rounds = NotificationQueue(
            self._cards, at_once=1
        )  # so that a run's cards arrive in their order
        rounds.due = dict.fromkeys(await self._cards.items(), 0)
        while True:
            self._news.clear()
            watched = await self._runs.items()
            self._told = {run: at for run, at in self._told.items() if run in watched}
            for run, asker in watched.items():
                try:
                    await self._tell(run, asker)
                except MapaeError as error:  # a run that cannot be read must hold up no other
                    logger.error("%s cannot be told of %s: %s", self._platform, run, error)
            # A confirmation is asked for in chat only if the request came from there.
            cards: dict[str, Change | LateSuccess] = {
                f"{change.call} {change.status} {change.at}": change
                for change in await self._runtime.figures.undecided()
                if change.roles or change.run in watched
            }
            for late in await LateSuccesses(self._journal).recent():
                cards[f"{late.call} late_success"] = late
            await rounds.make(cards, partial(self._deal, watched))
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._news.wait()

    def _observe(self, state: RunState, event: ev.Event) -> None:
        if isinstance(event, ev.Waiting | ev.Ending) and event.run in self._told:
            self._news.set()

    async def _tell(self, run: str, asker: JsonObject) -> None:
        rows = await self._runtime.runs(id=run)
        if not rows or self.user_of(asker["account"]) != rows[0].user:  # or no longer theirs
            await self._runs.put({run: None})
            return
        row = rows[0]
        if self._told.setdefault(run, None) == row.updated or row.status == "running":
            return
        outcome = await self._runtime.outcome(run)
        if not (outcome.ending or outcome.waiting):
            return
        post = self._writer.outcome(outcome)
        # Each vote parks the run anew, which is no news. A question is, even a repeated one.
        waits = [wait.seq if wait.reason == "question" else wait.reason for wait in outcome.waiting]
        what = self._journal.digest(
            post.text, post.record, waits, [wait.call for wait in outcome.waiting]
        )
        is_told = await self._once(self._runs, run, what, asker, post)
        if outcome.ending and (is_told or time.time() - row.updated.timestamp() > GIVE_UP_SECONDS):
            await self._runs.put({run: None})
        elif is_told:
            self._told[run] = row.updated

    async def _deal(self, watched: JsonObject, id: str, change: Change | LateSuccess) -> float:
        if isinstance(change, LateSuccess):
            return await self._correct(id, change)
        asker = watched.get(change.run)
        people, log = self._runtime.people, await self._journal.load(change.run)
        if not log.state.is_idle:  # it may yet settle an unknown outcome itself
            return 0
        await self._cards.update(id, lambda kept: kept or {"due": {}})
        results = []
        for account, name in self._accounts.items():
            user = await people.get(name)
            if may_decide(user, change.user, change.tenant, change.roles):
                call = log.state.calls[change.call]
                if found := await pending(people, self._runtime.services.policy, log, call, user):
                    own = asker and asker["account"].lower() == account.lower()
                    to = asker if asker and own else {"account": account, "thread": ""}
                    post = self._writer.card(found, self._runtime.config.zone)
                    results.append(await self._once(self._cards, id, account, to, post))
        return NEVER if all(results) else time.time() + RETRY_SECONDS

    async def _correct(self, id: str, late: LateSuccess) -> float:
        await self._cards.update(id, lambda kept: kept or {"due": {}})
        post = self._writer.late_success(late)
        results = [
            await self._once(self._cards, id, account, {"account": account, "thread": ""}, post)
            for account, name in self._accounts.items()
            if late.concerns(await self._runtime.people.get(name))
        ]
        return NEVER if all(results) else time.time() + RETRY_SECONDS

    async def _once(self, records: EncryptedKV, name: str, what: str, to: Json, post: Post) -> bool:
        """Send it unless this or another server has, or is trying. True once it has arrived."""

        def due_at(moment: float, kept: Json) -> Json:
            return kept and kept | {"due": kept["due"] | {what: moment}}

        def claim(kept: Json) -> Json:
            is_due = kept and kept["due"].get(what, 0) <= time.time()
            return due_at(time.time() + RETRY_SECONDS, kept) if is_due else kept

        before, kept = await records.swap(name, claim)
        if kept == before:
            return not kept or kept["due"][what] == NEVER
        try:
            await self._send(to["account"], to["thread"], post)
        except Exception as error:  # each platform's library has errors of its own
            logger.warning("%s took no message for %s: %r", self._platform, to["account"], error)
            return False
        await records.update(name, lambda kept: due_at(NEVER, kept))
        return True
