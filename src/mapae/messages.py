"""Provider-independent types for messages, tool calls and token usage."""

from typing import Literal

from mapae.values import Frozen, JsonObject


class ToolSpec(Frozen):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: JsonObject


class ToolCall(Frozen):
    """A call that a model proposes."""

    id: str = ""
    name: str
    arguments: JsonObject = {}
    problem: str = ""
    """Why the call could not be parsed. Such a call has no arguments and never runs."""


PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Image(Frozen):
    media_type: str
    data: str
    """Base64."""


class Message(Frozen):
    """One message of a chat."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    images: tuple[Image, ...] = ()
    # Only in assistant messages:
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    signed_blocks: tuple[JsonObject, ...] = ()
    """Signed reasoning, to be sent back unchanged, and the places of the text and calls in it."""
    # Only in tool messages:
    call_id: str = ""
    tool: str = ""
    is_error: bool = False


def system(content: str) -> Message:
    return Message(role="system", content=content)


def user(content: str) -> Message:
    return Message(role="user", content=content)


def assistant(content: str) -> Message:
    return Message(role="assistant", content=content)


class Usage(Frozen):
    """What a model call or a run has consumed. Usages can be added."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0
    model_calls: int = 0
    tool_runs: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens
