"""Posts answers to requesters and approval cards to approvers, in Slack or Teams."""

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mapae.errors import MapaeError
from mapae.gate.approvals.line import signatures_open_to
from mapae.gate.execution.late_successes import LateSuccess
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
REPLY_GIVE_UP_SECONDS = 15 * 60

logger = logging.getLogger("mapae")


class ChatNotifier:
    def __init__(self, app_state: AppState, platform: str, posts: PostBuilder, send: Send) -> None:
        self._runtime = app_state.runtime
        self._platform, self._posts, self._send = platform, posts, send
        # Each record has a `due` map from a post's key to its next retry time.
        self._runs = self._runtime.store.subscriptions(platform)
        self._cards = self._runtime.store.namespace(f"{platform} cards")
        self._replies = self._runtime.store.namespace(f"{platform} replies")
        self._notified: dict[str, object] = {}
        """For each run, its `updated` time when the requester was last notified."""
        self._wakeup = asyncio.Event()
        self._runtime.on_event(self._observe)

    @property
    def _accounts(self) -> Mapping[str, str]:
        settings = getattr(self._runtime.config.chat, self._platform)
        return settings.accounts if settings else {}

    def user_of(self, account: str) -> str | None:
        return {known.lower(): user for known, user in self._accounts.items()}.get(account.lower())

    async def watch(self, run: str, account: str, thread: str) -> None:
        """Subscribe an account to the run's answer and to its waits."""
        await self._runtime.store.subscribe(self._platform, run, account, thread)
        self._wakeup.set()

    async def reply(self, account: str, thread: str, text: str) -> None:
        """Queue a short reply, so that the platform's request does not wait for our own post."""
        record = {"account": account, "thread": thread, "text": text, "at": time.time(), "due": {}}
        await self._replies.put({secrets.token_hex(8): record})
        self._wakeup.set()

    async def work(self) -> None:
        """Poll the journal and send what is due, until cancelled."""
        queue = NotificationQueue(self._cards, concurrency=1)  # keeps a run's cards in order
        queue.due = dict.fromkeys(await self._cards.items(), 0)
        while True:
            self._wakeup.clear()
            await self._send_replies()
            watched = await self._runs.items()
            self._notified = {run: at for run, at in self._notified.items() if run in watched}
            for run, requester in watched.items():
                try:
                    await self._send_outcome(run, requester)
                except MapaeError as error:  # an unreadable run must not block the others
                    logger.error("Cannot notify %s of run %s: %s", self._platform, run, error)
            # Ask for a confirmation in chat only if the request came from chat.
            cards: dict[str, Change | LateSuccess] = {
                f"{change.call} {change.status} {change.at}": change
                for change in await self._runtime.stats.undecided()
                if change.roles or change.run in watched
            }
            for late in await self._runtime.late_successes.recent():
                cards[f"{late.call} late_success"] = late
            await queue.send_due(cards, partial(self._send_cards, watched))
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._wakeup.wait()

    def _observe(self, state: RunState, event: ev.Event) -> None:
        if isinstance(event, ev.Waiting | ev.Ending) and event.run in self._notified:
            self._wakeup.set()

    async def _send_replies(self) -> None:
        replies = await self._replies.items()
        for id, reply in sorted(replies.items(), key=lambda item: item[1]["at"]):
            is_sent = await self._send_once(self._replies, id, id, reply, Post(reply["text"]))
            if is_sent or time.time() - reply["at"] > REPLY_GIVE_UP_SECONDS:
                await self._replies.put({id: None})

    async def _send_outcome(self, run: str, requester: JsonObject) -> None:
        rows = await self._runtime.runs(id=run)
        # or the account was remapped
        if not rows or self.user_of(requester["account"]) != rows[0].user:
            await self._runs.put({run: None})
            return
        row = rows[0]
        if self._notified.setdefault(run, None) == row.updated or row.status == "running":
            return
        outcome = await self._runtime.outcome(run)
        if not (outcome.ending or outcome.waiting):
            return
        post = self._posts.outcome(outcome)
        if schedule := requester.get("schedule"):  # there is no request above it in the chat
            post = replace(post, text=f"[{schedule}]\n{post.text}")
        # Every vote suspends the run again, which needs no new post. Every question does.
        waits = [wait.seq if wait.reason == "question" else wait.reason for wait in outcome.waiting]
        post_key = self._runtime.store.digest(
            post.text, post.summary, waits, [wait.call for wait in outcome.waiting]
        )
        is_sent = await self._send_once(self._runs, run, post_key, requester, post)
        if outcome.ending and (is_sent or time.time() - row.updated.timestamp() > GIVE_UP_SECONDS):
            await self._runs.put({run: None})
        elif is_sent:
            self._notified[run] = row.updated

    async def _send_cards(
        self, watched: JsonObject, id: str, change: Change | LateSuccess
    ) -> float:
        if isinstance(change, LateSuccess):
            return await self._send_late_success(id, change)
        requester = watched.get(change.run)
        snapshot = await self._runtime.snapshot(change.run)
        if not snapshot.state.is_idle:  # it may still reconcile an unknown outcome
            return 0
        await self._cards.update(id, lambda stored: stored or {"due": {}})
        results = []
        for account, name in self._accounts.items():
            user = await self._runtime.users.get(name)
            signer = await self._runtime.users.signer(user)
            if (
                signatures_open_to(signer, change.user, change.tenant, change.roles)
                and (found := await snapshot.pending(change.call, user))
                and found.my_turn
            ):
                is_requester = requester and requester["account"].lower() == account.lower()
                recipient = (
                    requester if requester and is_requester else {"account": account, "thread": ""}
                )
                post = self._posts.card(found, self._runtime.config.zone)
                results.append(await self._send_once(self._cards, id, account, recipient, post))
        return NEVER if all(results) else time.time() + RETRY_SECONDS

    async def _send_late_success(self, id: str, late: LateSuccess) -> float:
        await self._cards.update(id, lambda stored: stored or {"due": {}})
        post = self._posts.late_success(late)
        results = [
            await self._send_once(
                self._cards, id, account, {"account": account, "thread": ""}, post
            )
            for account, name in self._accounts.items()
            if late.concerns(await self._runtime.users.get(name))
        ]
        return NEVER if all(results) else time.time() + RETRY_SECONDS

    async def _send_once(
        self, records: EncryptedKV, name: str, post_key: str, recipient: Json, post: Post
    ) -> bool:
        """Send a post unless any server has sent it or is sending it. Return True once sent."""

        def due_at(moment: float, stored: Json) -> Json:
            return stored and stored | {"due": stored["due"] | {post_key: moment}}

        def claim(stored: Json) -> Json:
            is_due = stored and stored["due"].get(post_key, 0) <= time.time()
            return due_at(time.time() + RETRY_SECONDS, stored) if is_due else stored

        before, stored = await records.swap(name, claim)
        if stored == before:
            return not stored or stored["due"][post_key] == NEVER
        try:
            await self._send(recipient["account"], recipient["thread"], post)
        except Exception as error:  # each platform's SDK raises its own types
            logger.warning(
                "Cannot post to %s account %s: %r", self._platform, recipient["account"], error
            )
            return False
        await records.update(name, lambda stored: due_at(NEVER, stored))
        return True
