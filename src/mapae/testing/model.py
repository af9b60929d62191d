"""A scripted model in the test's own process."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from inspect import isawaitable

from mapae.models.base import ModelInfo, Reply, Request
from mapae.testing.script import Replies, Script, is_check, pieces


class ScriptedModel:
    """Gives `replies` in order, or asks `replies(request)` for each.

    A reply is an answer, a `call(...)`, a list of calls, a `Message`, a `Reply`, or an exception
    to raise. Each takes `delay` seconds. The check before a doubtful change is no part of the
    script: it gets `verdict`.
    """

    def __init__(
        self,
        replies: Replies,
        *,
        delay: float = 0,
        context: int | None = None,
        constrains: bool = False,
        verdict: str = "yes",
    ) -> None:
        self.requests: list[Request] = []
        self._script = Script(replies, verdict)
        self._delay = delay
        self._info = ModelInfo(context=context, name="scripted", constrains=constrains)

    async def prepare(self) -> ModelInfo:
        return self._info

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        copy = replace(request, messages=list(request.messages), tools=list(request.tools))
        opening = request.messages[0].content if request.messages else ""
        if not is_check(opening):
            self.requests.append(copy)
        scripted = self._script.next(lambda: copy, opening)
        if isawaitable(scripted):
            scripted = await scripted
        await asyncio.sleep(self._delay)
        reply = self._script.reply(scripted, sum(len(m.content) + 16 for m in copy.messages))
        for piece in pieces(reply.message.content):
            on_text(piece)
        return reply

    async def aclose(self) -> None:
        pass
