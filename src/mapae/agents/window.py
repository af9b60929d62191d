"""One loop's messages. They only grow at their end, until they no longer fit the context."""

from collections.abc import Sequence
from typing import Any

from mapae.agents.asking import prepared
from mapae.agents.compaction import compacted, size
from mapae.agents.offer import Offer
from mapae.agents.pages import pointer
from mapae.agents.run import Result
from mapae.agents.screens import PageReminder
from mapae.gate.flow import Failed
from mapae.journal.events import ModelReplied, ToolResult
from mapae.messages import Message
from mapae.models.base import ContextOverflow

FULL, AFTER_COMPACTION = 0.8, 0.45
"""Shares of the context. The wide gap keeps compaction, and so a miss of the cache, rare."""
MOST_PICTURES, PICTURES_KEPT = 5, 2


class Window:
    def __init__(self, offer: Offer) -> None:
        self._offer, self._run = offer, offer.run
        self._reminder = PageReminder(offer.run)
        self._tokens_per_byte = 0.3  # until the server's own count corrects it
        self._tool_bytes = self._measure_tools()
        self._replace([offer.system, *offer.run.messages])

    def add(self, *messages: Message) -> None:
        self._messages += messages
        self._bytes += sum(map(size, messages))
        if any(message.images for message in messages):
            self._drop_old_pictures()

    def add_results(self, messages: Sequence[Message], results: Sequence[Result]) -> None:
        self.add(*messages, *self._reminder.after(results))
        if self._offer.note(results, is_cut=False):
            self._rewrite(self._messages)

    async def ask(self, name: str, **options: Any) -> Message:
        """It takes what `Run.ask` takes."""
        run = self._run
        done = self._recorded(name)
        context = done.context if done else (await prepared(run.tree, run.config.model)).context
        if context and self._tokens() > FULL * context:
            self._compact(AFTER_COMPACTION * context)
        while True:
            try:
                tools = self._offer.specs
                reply = await run.ask(name, self._messages, tools=tools, stream=True, **options)
                break
            except ContextOverflow as error:
                if not self._compact(self._tokens() / 2):
                    raise Failed("model_error", str(error)) from error
        if (done := self._recorded(name)) and done.usage.input_tokens:
            self._tokens_per_byte = done.usage.input_tokens / (self._bytes + self._tool_bytes)
        return reply

    def _tokens(self) -> float:
        return (self._bytes + self._tool_bytes) * self._tokens_per_byte

    def _compact(self, tokens: float) -> bool:
        before, target = self._bytes, int(tokens / self._tokens_per_byte) - self._tool_bytes
        smaller = compacted(self._messages, self._run.messages[-1], target, self._where)
        if sum(map(size, smaller)) < 0.95 * before:
            self._offer.note([], is_cut=any(message.role == "tool" for message in smaller))
            self._rewrite(smaller)
        return self._bytes < before

    def _drop_old_pictures(self) -> None:
        pictures = [message for message in self._messages if message.images]
        can_see = any(model.vision for model in self._run.tree.config.models.values())
        # A screen that is read as text sends no picture, and dropping one would cost the cache.
        reads_text = not can_see and any(tool.assess for tool in self._run.tools.values())
        if not reads_text and len(pictures) > MOST_PICTURES:
            old = {id(message) for message in pictures[:-PICTURES_KEPT]}
            self._rewrite(
                [m.model_copy(update={"images": ()}) if id(m) in old else m for m in self._messages]
            )

    def _rewrite(self, messages: list[Message]) -> None:
        """A provider refuses signed thinking once anything before it has changed."""
        self._tool_bytes = self._measure_tools()
        self._replace(
            [m.model_copy(update={"signed_blocks": ()}) if m.signed_blocks else m for m in messages]
        )

    def _replace(self, messages: list[Message]) -> None:
        self._messages = messages
        self._bytes = sum(map(size, messages))

    def _measure_tools(self) -> int:
        return sum(len(spec.model_dump_json().encode()) for spec in self._offer.specs)

    def _recorded(self, name: str) -> ModelReplied | None:
        events = self._run.tree.scope.state.steps.get((self._run.path, name), ())
        return next((event for event in events if isinstance(event, ModelReplied)), None)

    def _where(self, message: Message) -> str:
        event = self._run.tree.transcript.event_of(message)
        return (
            f" To read it all, call {pointer(event.call, 1)}."
            if isinstance(event, ToolResult)
            else ""
        )
