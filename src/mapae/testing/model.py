"""A scripted model that runs in the test's own process."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from inspect import isawaitable

from mapae.models.base import ModelInfo, Reply, Request
from mapae.testing.script import Replies, Script, is_steering_check, stream_chunks


class ScriptedModel:
    """A model that returns `replies` in order, or calls `replies(request)` for each reply.

    A reply is an answer, a `call(...)`, a list of calls, a `Message`, a `Reply`, or an exception
    to raise. Each takes `delay` seconds. Steering's check before a doubtful change uses no reply
    from the script; it is answered with `verdict`.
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
        """A copy of each request, in order."""
        self._script = Script(replies, verdict)
        self._delay = delay
        self._info = ModelInfo(context=context, name="scripted", constrains=constrains)

    async def prepare(self) -> ModelInfo:
        return self._info

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        copy = replace(request, messages=list(request.messages), tools=list(request.tools))
        first_message = request.messages[0].content if request.messages else ""
        if not is_steering_check(first_message):
            self.requests.append(copy)
        scripted = self._script.next(lambda: copy, first_message)
        if isawaitable(scripted):
            scripted = await scripted
        await asyncio.sleep(self._delay)
        reply = self._script.reply(scripted, sum(len(m.content) + 16 for m in copy.messages))
        for piece in stream_chunks(reply.message.content):
            on_text(piece)
        return reply

    async def aclose(self) -> None:
        pass
