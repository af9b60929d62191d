"""The script of replies that `ScriptedModel` and `ScriptedServer` share."""

import re
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from mapae.agents.prompts import prompt
from mapae.messages import Message, ToolCall, Usage, assistant
from mapae.models.base import ModelError, Reply, Request
from mapae.values import Json, to_text

Replies = Iterable[Any] | Callable[[Request], Any]

_CHECK = prompt("check")


def call(name: str, /, **arguments: Json) -> ToolCall:
    """Return a tool call to use as a scripted reply."""
    return ToolCall(name=name, arguments=arguments)


def is_steering_check(first_message: Json) -> bool:
    """Return whether a request is steering's check before a doubtful change."""
    return bool(first_message == _CHECK)


class Script:
    def __init__(self, replies: Replies, verdict: str = "yes") -> None:
        if isinstance(replies, str | ToolCall | Message):
            raise TypeError("Give a list of replies, or a function of the request.")
        self._replies = replies if callable(replies) else iter(replies)
        self._verdict = verdict
        self._ids = count(1)

    def next(self, request: Callable[[], Request], first_message: Json) -> Any:
        """Return the script's next item. It is an awaitable if the script is an async function."""
        if is_steering_check(first_message):
            return self._verdict
        if callable(self._replies):
            return self._replies(request())
        return next(self._replies, ModelError("The scripted model has no more replies."))

    def reply(self, scripted: object, prompt_size: int) -> Reply:
        """Convert a script item to a `Reply` with estimated usage, or raise its exception."""
        match scripted:
            case Reply():
                return scripted
            case BaseException():
                raise scripted
            case Message():
                message = scripted
            case str():
                message = assistant(scripted)
            case ToolCall():
                message = Message(role="assistant", calls=(scripted,))
            case list() | tuple():
                message = Message(role="assistant", calls=tuple(scripted))
            case _:
                raise TypeError(f"This scripted model cannot reply with {scripted!r}.")
        calls = tuple(
            tool_call
            if tool_call.id
            else tool_call.model_copy(update={"id": f"call_{next(self._ids)}"})
            for tool_call in message.calls
        )
        written = len(message.content) + len(message.reasoning)
        written += sum(
            len(tool_call.name) + len(to_text(tool_call.arguments)) for tool_call in calls
        )
        usage = Usage(
            input_tokens=prompt_size // 4 + 1, output_tokens=written // 4 + 1, model_calls=1
        )
        return Reply(message.model_copy(update={"calls": calls}), usage, "scripted")


def stream_chunks(text: str) -> list[str]:
    """Split text into one chunk for each word, to imitate streaming."""
    return re.findall(r"\s*\S+|\s+", text)
