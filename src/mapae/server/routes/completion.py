"""A run's events as one chat completion: the model's words, then what the record says."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from fastapi import HTTPException

from mapae.journal import events as ev
from mapae.messages import Usage
from mapae.server.desk import Desk
from mapae.server.markdown import MarkdownWriter, as_text
from mapae.server.record import model_text, record_lines, result_label
from mapae.server.words import Words
from mapae.values import JsonObject

_FINISH = {"token_limit": "length", "max_steps": "length", "blocked": "content_filter"}


@dataclass
class Completion:
    desk: Desk
    started: ev.RunStarted
    events: AsyncIterator[ev.Event | ev.Delta]
    words: Words
    live: bool
    """Pass text on as it arrives."""
    bare: bool
    """A program reads the reply, so an answer goes out just as it is."""
    _last: JsonObject = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._markdown = MarkdownWriter(self.words)

    async def whole(self) -> JsonObject:
        text = "".join([delta.get("content", "") async for delta in self._deltas()])
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": self._last.pop("finish")}
        return self._envelope("chat.completion", [choice]) | self._last

    async def chunks(self, with_usage: bool) -> AsyncIterator[JsonObject]:
        def chunk(delta: JsonObject, finish: str | None = None) -> JsonObject:
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return self._envelope("chat.completion.chunk", [choice])

        yield chunk({"role": "assistant", "content": ""})
        async for delta in self._deltas():
            yield chunk(delta)
        yield chunk({}, self._last["finish"]) | {"mapae": self._last["mapae"]}
        if with_usage:
            yield self._envelope("chat.completion.chunk", []) | {"usage": self._last["usage"]}

    async def _deltas(self) -> AsyncIterator[JsonObject]:
        draft = ""
        async for event in self.events:
            text = ""
            if isinstance(event, ev.Delta) and event.withdrawn and draft:
                draft, text = "", self._withdraw()
            elif isinstance(event, ev.Delta) and self.live:
                draft, text = draft + event.text, self._markdown.feed(event.text)
            elif isinstance(event, ev.ToolCalled) and draft:
                draft, text = "", f"{self._markdown.close()}\n\n"
            elif isinstance(event, ev.ToolResult) and event.source:
                yield {"reasoning_content": f"{event.tool}: {result_label(event, self.words)}\n"}
            if text:
                yield {"content": text}
        if rest := await self._close(draft):
            yield {"content": rest}

    async def _close(self, draft: str) -> str:
        """What remains to be said after `draft`, which the client has already."""
        site, run = self.desk.site, self.started.run
        outcome = await self.desk.outcome(run)
        ending, answer = outcome.ending, model_text(outcome)
        stop = ending.stop_reason if isinstance(ending, ev.Error) else ""
        if isinstance(ending, ev.Error) and stop == "model_error" and not outcome.receipts:
            raise HTTPException(502, ending.message)
        usage = ending.usage if ending else (await self.desk.own(run)).usage
        facts = {"run": run, "status": outcome.status, "url": site.link(run)}
        self._last = {
            "finish": _FINISH.get(stop, "stop"),
            "usage": _usage(usage),
            "mapae": facts | {"receipts": [receipt.model_dump() for receipt in outcome.receipts]},
        }
        if isinstance(ending, ev.Answer):
            self._last["mapae"]["unsupported"] = ending.unsupported
            if self.bare:
                return answer
        lines = [as_text(line) for line in record_lines(outcome, self.words)]
        lines += [] if ending else [f"[{self.words.say('post.open')}]({site.link(run)})"]
        rule = "\n\n---\n\n" if draft.strip() or answer else "---\n\n"
        return self._rest_of(answer, draft) + (rule if lines else "") + "\n\n".join(lines)

    def _rest_of(self, answer: str, draft: str) -> str:
        said, withdrawal = draft.strip(), ""
        if answer.lstrip().startswith(said):
            answer = answer.lstrip()[len(said) :].removeprefix(draft[len(draft.rstrip()) :])
        else:
            withdrawal = self._withdraw()
        return withdrawal + self._markdown.feed(answer) + self._markdown.close()

    def _withdraw(self) -> str:
        """The protocol cannot take text back, so the reader is told to pass over it."""
        return f"{self._markdown.close()}\n\n*({self.words.say('chat.withdrawn')})*\n\n"

    def _envelope(self, kind: str, choices: list[JsonObject]) -> JsonObject:
        return {
            "id": f"chatcmpl-{self.started.run}",
            "object": kind,
            "created": int(self.started.at.timestamp()),
            "model": self.started.agent,
            "choices": choices,
        }


def _usage(usage: Usage) -> JsonObject:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
    }
