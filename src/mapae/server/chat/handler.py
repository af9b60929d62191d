"""Handles incoming chat messages and button presses, as the user mapped to the account."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from mapae.config import Config
from mapae.config.server import ChatPlatformConfig
from mapae.errors import MapaeError, Refused, UsageError
from mapae.server.auth.authenticator import Caller
from mapae.server.chat.notifier import ChatNotifier
from mapae.server.chat.posts import PostBuilder, Send
from mapae.server.rendering.i18n import Translations
from mapae.server.responses import to_api_error
from mapae.server.service import UserService
from mapae.server.state import AppState
from mapae.tools import SIGN_IN

DEDUP_SECONDS = 2 * 3600
"""How long message ids are remembered. Neither platform redelivers for this long."""


def _check_config(platform: str, config: Config) -> None:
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
        _check_config(platform, app_state.config)
        app_state.runtime.before_reload(partial(_check_config, platform))
        self._app_state, self._platform, self._settings = app_state, platform, settings
        self._posts = PostBuilder(
            Translations(settings.language), app_state.link, app_state.file_link
        )
        self._notifier = ChatNotifier(app_state, platform, self._posts, send)
        self._seen = app_state.runtime.store.namespace(f"{platform} messages")
        self._last_cleanup = 0.0
        app_state.jobs.append(self._notifier.work)

    async def on_message(
        self, account: str, id: str, text: str, thread: str, reply_thread: str
    ) -> None:
        """Start a run, or answer its open question.

        `thread` is where the message was written, and `reply_thread` is the thread of the private
        chat to answer in.
        """
        if not await self._is_new(id):
            return
        async with self._reporting_errors(account, reply_thread):
            service = await self._service_for(account)
            conversation = await service.conversation_for(self._platform, thread)
            if call := await self._open_question(service, conversation):
                cursor = await service.reply(call, text)
            else:
                options = {"agent": self._settings.agent, "conversation": conversation}
                cursor = await service.start(text, key=f"{self._platform} {id}", **options)
            await self._notifier.watch(cursor.run, account, reply_thread)

    async def on_button(self, account: str, value: str, comment: str, reply_thread: str) -> None:
        """Act on a button. `comment` is what the person typed in the post's text box."""
        async with self._reporting_errors(account, reply_thread):
            service = await self._service_for(account)
            match value.split():
                case ["approve" as verb, call, digest]:
                    await service.approve(call, digest)
                case [("deny" | "withdraw") as verb, call, _]:
                    await service.deny(call, comment)
                case ["send_back" as verb, call, _]:
                    await service.send_back(call, comment)
                case [("add_reason" | "resubmit") as verb, call, _]:
                    await service.add_reason(call, comment)
                case [("done" | "not_done") as verb, call, _]:
                    await service.resolve(call, done=verb == "done", reason=comment)
                case _:
                    raise UsageError("That is not one of Mapae's buttons.")
            t = self._posts.i18n.text
            recorded = f"{t('post.recorded')}: {t(f'card.{verb}')} ({call})"
            await self._notifier.reply(account, reply_thread, recorded)

    async def _service_for(self, account: str) -> UserService:
        await self._app_state.runtime.refresh()
        if not (name := self._notifier.user_of(account)):
            raise Refused(f"{self._posts.i18n.text('post.stranger')}: {account}")
        await self._app_state.rate_limiter.admit(name)
        user = await self._app_state.runtime.users.get(name)
        return UserService(self._app_state, Caller(user, True, f"{self._platform}:{account}"))

    @asynccontextmanager
    async def _reporting_errors(self, account: str, thread: str) -> AsyncIterator[None]:
        try:
            yield
        except MapaeError as error:
            failure = to_api_error(error)
            text = failure.explain(self._posts.i18n) or failure.message
            await self._notifier.reply(account, thread, text)

    async def _open_question(self, service: UserService, conversation: str) -> str:
        for row in await service.runs(conversation=conversation, limit=1):
            state = await service.own_state(row.id)
            for wait in [] if state.ending else state.waiting:
                if (question := state.open_question(wait.call)) and question.asked.state != SIGN_IN:
                    return wait.call
        return ""

    async def _is_new(self, id: str) -> bool:
        """Return True only for the first delivery of a message to any server."""
        now = time.time()
        if now - self._last_cleanup > DEDUP_SECONDS:
            self._last_cleanup, seen = now, await self._seen.items()
            await self._seen.put(
                {old: None for old, at in seen.items() if now - at > DEDUP_SECONDS}
            )
        before, _ = await self._seen.swap(id, lambda at: at or now)
        return before is None
