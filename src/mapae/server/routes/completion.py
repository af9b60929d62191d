"""A run's events as one chat completion: the model's words, then what the record says."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from fastapi import HTTPException

from mapae.journal import events as ev
from mapae.messages import Usage
from mapae.server.cards import record_lines
from mapae.server.desk import Desk
from mapae.values import JsonObject

_FINISH = {"token_limit": "length", "max_steps": "length", "blocked": "content_filter"}


@dataclass
class Completion:
    desk: Desk
    started: ev.RunStarted
    events: AsyncIterator[ev.Event | ev.Delta]
    live: bool
    """Pass text on as it arrives."""
    bare: bool
    """A program reads the reply, so nothing is added to an answer."""
    _last: JsonObject = field(default_factory=dict)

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
            if isinstance(event, ev.Delta) and self.live:
                draft += event.text
                yield {"content": event.text}
            elif isinstance(event, ev.ToolCalled) and draft:
                draft = ""
                yield {"content": "\n\n"}
            elif isinstance(event, ev.ToolResult) and event.source:
                yield {"reasoning_content": f"{event.tool}: {event.status}\n"}
        if rest := await self._close(draft):
            yield {"content": rest}

    async def _close(self, draft: str) -> str:
        """What remains to be said after `draft`, which the client has already."""
        site, run = self.desk.site, self.started.run
        outcome = await self.desk.outcome(run)
        ending, answer = outcome.ending, outcome.content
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
        lines = [wait.text for wait in outcome.waiting]
        lines += [] if ending else [f"[Open it in the console]({site.link(run)})"]
        lines += record_lines(outcome)
        agent = site.config.agent_configs()[self.started.agent]
        if isinstance(ending, ev.Answer) and (self.bare or agent.output):
            lines = []
        said = draft.strip()
        rest = answer[len(said) :] if answer.startswith(said) else f"\n\n{answer}"
        rest = rest.removeprefix(draft[len(draft.rstrip()) :])
        rule = "\n\n---\n\n" if lines and (said or answer) else ""
        return rest + rule + "\n\n".join(lines)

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
