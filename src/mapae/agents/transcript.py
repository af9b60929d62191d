"""Exactly what each model call was sent, stored as references so that storage stays linear."""

from collections.abc import Callable, Sequence

from mapae.agents.history import opening, result_message
from mapae.journal import events as ev
from mapae.journal.parts import Prompt
from mapae.journal.state import RunState
from mapae.messages import Message, ToolSpec, system
from mapae.models.base import Request


class Transcript:
    def __init__(self, state: RunState, earlier: list[RunState]) -> None:
        self.earlier = earlier
        self.opening = opening(state.started, earlier)
        self._state = state
        self._messages = {-position: message for position, message in enumerate(self.opening, 1)}
        self._references = {id(message): seq for seq, message in self._messages.items()}
        self._last: dict[ev.Path, tuple[int, list[Message]]] = {}

    def message(self, seq: int) -> Message:
        """The message that an event stands for: always the same object, known again by `prompt`."""
        if seq not in self._messages:
            match event := self._state.events[seq - 1]:
                case ev.Briefed():
                    message = system(event.system)
                case ev.ModelReplied():
                    message = event.message
                case _:
                    assert isinstance(event, ev.ToolResult)
                    message = result_message(self._state.calls[event.call], event)
            self._messages[seq] = message
            self._references[id(message)] = seq
        return self._messages[seq]

    def prompt(
        self, path: ev.Path, request: Request, mask: Callable[[str], str]
    ) -> tuple[Prompt, list[Message]]:
        """The record of a prompt, and its messages. Those that a pattern wrote are masked here."""
        base, before = self._last.get(path) or self._last_recorded(path)
        given, tools = list(request.messages), request.tools
        keep = min(len(before), len(given))
        if given[:keep] != before[:keep]:
            keep = next(n for n in range(keep) if given[n] != before[n])
        added = [
            self._references.get(id(m)) or m.model_copy(update={"content": mask(m.content)})
            for m in given[keep:]
        ]
        messages = before[:keep] + self._resolve(added)
        offered: int | list[ToolSpec] = list(tools)
        for holder in (self.event_of(given[0]), self._state.events[base - 1] if base else None):
            if isinstance(holder, ev.Briefed) and holder.tools == offered:
                offered = holder.seq
                break
            if isinstance(holder, ev.ModelReplied) and tools and self.tools(holder) == offered:
                offered = (
                    holder.prompt.tools if isinstance(holder.prompt.tools, int) else holder.seq
                )
                break
        terms = {"tools": offered, "force": request.force, "answer_schema": request.schema}
        return Prompt(base=base, keep=keep, added=added, **terms), messages

    def event_of(self, message: Message) -> ev.Event | None:
        seq = self._references.get(id(message), 0)
        return self._state.events[seq - 1] if seq > 0 else None

    def sent(self, reply: ev.Event, messages: Sequence[Message]) -> None:
        self._last[reply.path] = (reply.seq, list(messages))

    def expand(self, reply: ev.ModelReplied) -> list[Message]:
        prompts = [reply.prompt]
        while prompts[-1].keep:
            base = self._state.events[prompts[-1].base - 1]
            assert isinstance(base, ev.ModelReplied)
            prompts.append(base.prompt)
        messages: list[Message] = []
        for prompt in reversed(prompts):
            messages[prompt.keep :] = self._resolve(prompt.added)
        return messages

    def tools(self, reply: ev.ModelReplied) -> list[ToolSpec]:
        if isinstance(reply.prompt.tools, list):
            return reply.prompt.tools
        holder = self._state.events[reply.prompt.tools - 1]
        assert isinstance(holder, ev.Briefed | ev.ModelReplied)
        return holder.tools if isinstance(holder, ev.Briefed) else self.tools(holder)

    def _resolve(self, added: Sequence[int | Message]) -> list[Message]:
        return [self.message(item) if isinstance(item, int) else item for item in added]

    def _last_recorded(self, path: ev.Path) -> tuple[int, list[Message]]:
        for event in reversed(self._state.events):
            if isinstance(event, ev.ModelReplied) and event.path == path:
                return event.seq, self.expand(event)
        return 0, []
