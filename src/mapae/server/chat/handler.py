"""What people do in chat: ask, reply and press buttons, each as the user behind their account."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from mapae.config import Config
from mapae.config.server import ChatPlatformConfig
from mapae.errors import MapaeError, Refused, UsageError
from mapae.journal.kv_store import EncryptedKV
from mapae.server.auth.authenticator import Caller
from mapae.server.chat.notifier import ChatNotifier
from mapae.server.chat.posts import Post, PostBuilder, Send
from mapae.server.rendering.i18n import Translations
from mapae.server.responses import to_api_error
from mapae.server.service import UserService
from mapae.server.state import AppState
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


class ChatHandler:
    def __init__(
        self, app_state: AppState, platform: str, settings: ChatPlatformConfig, send: Send
    ) -> None:
        _check_names(platform, app_state.config)
        app_state.runtime.reloader.checks.append(partial(_check_names, platform))
        self._app_state, self._platform, self._settings, self._send = (
            app_state,
            platform,
            settings,
            send,
        )
        self._writer = PostBuilder(Translations(settings.language), app_state.link)
        self._courier = ChatNotifier(app_state, platform, self._writer, send)
        self._seen = EncryptedKV(app_state.runtime.journal, f"{platform} messages")
        self._swept = 0.0
        app_state.jobs.append(self._courier.work)

    async def message(self, account: str, id: str, text: str, thread: str, answer_in: str) -> None:
        """`thread` is where it was written, and `answer_in` a thread of the private chat."""
        if not await self._is_new(id):
            return
        async with self._telling_why_not(account, answer_in):
            service = await self._service(account)
            conversation = await service.conversation_for(self._platform, thread)
            if call := await self._open_question(service, conversation):
                cursor = await service.reply(call, text)
            else:
                options = {"agent": self._settings.agent, "conversation": conversation}
                cursor = await service.start(text, key=f"{self._platform} {id}", **options)
            await self._courier.watch(cursor.run, account, answer_in)

    async def pressed(self, account: str, value: str, answer_in: str) -> None:
        async with self._telling_why_not(account, answer_in):
            service = await self._service(account)
            match value.split():
                case ["approve" as verb, call, digest]:
                    await service.approve(call, digest)
                case ["deny" as verb, call, _]:
                    await service.deny(call)
                case [("done" | "not_done") as verb, call, _]:
                    await service.resolve(call, done=verb == "done")
                case _:
                    raise UsageError("That is not one of Mapae's buttons.")
            t = self._writer.i18n.text
            recorded = f"{t('post.recorded')}: {t(f'card.{verb}')} ({call})"
            await self._send(account, answer_in, Post(recorded))

    async def _service(self, account: str) -> UserService:
        await self._app_state.runtime.refresh()
        if not (name := self._courier.user_of(account)):
            raise Refused(f"{self._writer.i18n.text('post.stranger')}: {account}")
        await self._app_state.rate.admit(name)
        user = await self._app_state.runtime.people.get(name)
        return UserService(self._app_state, Caller(user, True, f"{self._platform}:{account}"))

    @asynccontextmanager
    async def _telling_why_not(self, account: str, thread: str) -> AsyncIterator[None]:
        try:
            yield
        except MapaeError as error:
            await self._send(account, thread, Post(to_api_error(error).message))

    async def _open_question(self, service: UserService, conversation: str) -> str:
        for row in await service.runs(conversation=conversation, limit=1):
            state = await service.own(row.id)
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
