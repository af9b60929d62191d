"""What a scripted model is told to say."""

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
    """A scripted tool call."""
    return ToolCall(name=name, arguments=arguments)


def is_check(opening: Json) -> bool:
    """Whether a request with this first message is the check before a doubtful change."""
    return bool(opening == _CHECK)


class Script:
    def __init__(self, replies: Replies, verdict: str = "yes") -> None:
        if isinstance(replies, str | ToolCall | Message):
            raise TypeError("Give a list of replies, or a function of the request.")
        self._replies = replies if callable(replies) else iter(replies)
        self._verdict = verdict
        self._ids = count(1)

    def next(self, request: Callable[[], Request], opening: Json) -> Any:
        """The next scripted thing, still to be awaited if the script is async."""
        if is_check(opening):
            return self._verdict
        if callable(self._replies):
            return self._replies(request())
        return next(self._replies, ModelError("The scripted model has no more replies."))

    def reply(self, scripted: object, prompt_size: int) -> Reply:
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
            made if made.id else made.model_copy(update={"id": f"call_{next(self._ids)}"})
            for made in message.calls
        )
        written = len(message.content) + len(message.reasoning)
        written += sum(len(made.name) + len(to_text(made.arguments)) for made in calls)
        usage = Usage(
            input_tokens=prompt_size // 4 + 1, output_tokens=written // 4 + 1, model_calls=1
        )
        return Reply(message.model_copy(update={"calls": calls}), usage, "scripted")


def pieces(text: str) -> list[str]:
    """Text as a model streams it: a word at a time."""
    return re.findall(r"\s*\S+|\s+", text)
