"""What people do in chat: ask, reply and press buttons, each as the user behind their account."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from mapae.config import Config
from mapae.config.server import ChatPlatformConfig
from mapae.errors import MapaeError, Refused, UsageError
from mapae.journal.records import Records
from mapae.server.chat.courier import Courier
from mapae.server.chat.posts import Post, Send, Writer
from mapae.server.desk import Desk
from mapae.server.failures import failure_of
from mapae.server.signin import Caller
from mapae.server.site import Site
from mapae.server.words import Words
from mapae.tools import SIGN_IN

SEEN_SECONDS = 2 * 3600
"""Longer than either platform goes on redelivering."""


def _check_names(platform: str, config: Config) -> None:
    settings, place = getattr(config.chat, platform), ("chat", platform)
    if settings is None:
        return
    for account, user in settings.accounts.items():
        if user not in config.users:
            raise config.missing((*place, "accounts", account), "user", user, config.users)
    agents, name = config.agent_configs(), settings.agent or "default"
    if name not in agents and (settings.agent or len(agents) > 1):
        raise config.missing((*place, "agent"), "agent", name, agents)


class Relay:
    def __init__(self, site: Site, platform: str, settings: ChatPlatformConfig, send: Send) -> None:
        _check_names(platform, site.config)
        site.runtime.reloader.checks.append(partial(_check_names, platform))
        self._site, self._platform, self._settings, self._send = site, platform, settings, send
        self._writer = Writer(Words(settings.language), site.link)
        self._courier = Courier(site, platform, self._writer, send)
        self._seen = Records(site.runtime.journal, f"{platform} messages")
        self._swept = 0.0
        site.jobs.append(self._courier.work)

    async def message(self, account: str, id: str, text: str, thread: str, answer_in: str) -> None:
        """`thread` is where it was written, and `answer_in` a thread of the private chat."""
        if not await self._is_new(id):
            return
        async with self._telling_why_not(account, answer_in):
            desk = await self._desk(account)
            conversation = await desk.conversation_for(self._platform, thread)
            if call := await self._open_question(desk, conversation):
                cursor = await desk.reply(call, text)
            else:
                options = {"agent": self._settings.agent, "conversation": conversation}
                cursor = await desk.start(text, key=f"{self._platform} {id}", **options)
            await self._courier.watch(cursor.run, account, answer_in)

    async def pressed(self, account: str, value: str, answer_in: str) -> None:
        async with self._telling_why_not(account, answer_in):
            desk = await self._desk(account)
            match value.split():
                case ["approve" as verb, call, digest]:
                    await desk.approve(call, digest)
                case ["deny" as verb, call, _]:
                    await desk.deny(call)
                case [("done" | "not_done") as verb, call, _]:
                    await desk.resolve(call, done=verb == "done")
                case _:
                    raise UsageError("That is not one of Mapae's buttons.")
            say = self._writer.words.say
            recorded = f"{say('post.recorded')}: {say(f'card.{verb}')} ({call})"
            await self._send(account, answer_in, Post(recorded))

    async def _desk(self, account: str) -> Desk:
        await self._site.runtime.refresh()
        if not (name := self._courier.user_of(account)):
            raise Refused(f"{self._writer.words.say('post.stranger')}: {account}")
        await self._site.rate.admit(name)
        user = await self._site.runtime.people.get(name)
        return Desk(self._site, Caller(user, True, f"{self._platform}:{account}"))

    @asynccontextmanager
    async def _telling_why_not(self, account: str, thread: str) -> AsyncIterator[None]:
        try:
            yield
        except MapaeError as error:
            await self._send(account, thread, Post(failure_of(error).message))

    async def _open_question(self, desk: Desk, conversation: str) -> str:
        for row in await desk.runs(conversation=conversation, limit=1):
            state = await desk.own(row.id)
            for wait in [] if state.ending else state.waiting:
                if (question := state.open_question(wait.call)) and question.asked.state != SIGN_IN:
                    return wait.call
        return ""

    async def _is_new(self, id: str) -> bool:
        """True once for each message, on whichever server it arrives and however often."""
        now = time.time()
        if now - self._swept > SEEN_SECONDS:
            self._swept, seen = now, await self._seen.items()
            await self._seen.put({old: None for old, at in seen.items() if now - at > SEEN_SECONDS})
        before, _ = await self._seen.swap(id, lambda at: at or now)
        return before is None
