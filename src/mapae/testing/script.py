"""What a scripted model is told to say."""

import re
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from mapae.messages import Message, ToolCall, Usage, assistant
from mapae.models.base import CHECK_SCHEMA, ModelError, Reply, Request
from mapae.values import Json, to_text

Replies = Iterable[Any] | Callable[[Request], Any]


def call(name: str, /, **arguments: Json) -> ToolCall:
    """A scripted tool call."""
    return ToolCall(name=name, arguments=arguments)


class Script:
    def __init__(self, replies: Replies, verdict: str = "ok") -> None:
        if isinstance(replies, str | ToolCall | Message):
            raise TypeError("Give a list of replies, or a function of the request.")
        self._replies = replies if callable(replies) else iter(replies)
        self._verdict = to_text({"verdict": verdict})
        self._ids = count(1)

    def next(self, request: Callable[[], Request], schema: Json) -> Any:
        """The next scripted thing, still to be awaited if the script is async."""
        if schema == CHECK_SCHEMA:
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
