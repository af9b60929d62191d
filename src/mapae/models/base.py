"""The `Model` protocol, and the requests, replies and errors that it uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal, Protocol

from mapae.errors import MapaeError
from mapae.messages import Message, ToolSpec, Usage
from mapae.values import JsonObject

ToolStyle = Literal["native", "prompted"]
"""Whether tools go in the API's own field or are described in the system prompt."""

Rewrite = Literal[
    "calls_as_text", "bare_results", "one_call_per_turn", "short_ids", "reply_after_results"
]
"""A change to the message history that makes it fit the model's chat template.

- `calls_as_text`: calls and their results are written as text, in tags.
- `bare_results`: with `calls_as_text`, results stay tool messages, which the template renders.
- `one_call_per_turn`: a message with several calls is split into one message for each.
- `short_ids`: call ids are hashed to nine characters.
- `reply_after_results`: an assistant message separates a result from the next user message.
"""


class ModelError(MapaeError):
    """The model gave no reply, and retrying the request did not help."""


class ContextOverflow(ModelError):
    """The prompt does not fit the model's context."""


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    force: str = ""
    """Constrain the reply to one call of this tool."""
    schema: JsonObject | None = None
    """Constrain the reply's text to this JSON Schema."""
    token_budget: int | None = None
    """The tokens that the run has left. The client stops reading a reply that exceeds them."""
    choices: Sequence[ToolSpec] = ()
    """Constrain the reply to one call that matches one of these, without changing the prompt."""
    seconds_left: float = inf
    """The time that the run has left."""
    fallbacks: int = 0
    """How many other models can still be asked. The client leaves them their share of the time."""


@dataclass(frozen=True)
class Reply:
    message: Message
    """Its calls have distinct ids, and its content holds neither markup nor reasoning."""
    usage: Usage
    model: str
    cut_off: bool = False
    style: ToolStyle = "native"
    repairs: tuple[str, ...] = ()
    """The names of the repairs applied, such as `hermes` or `types`; never the model's text."""
    rewrites: tuple[Rewrite, ...] = ()


@dataclass(frozen=True)
class ModelInfo:
    context: int | None = None
    name: str = ""
    constrains: bool = False
    """Whether the server is known to enforce `Request.choices`."""


class Model(Protocol):
    async def prepare(self) -> ModelInfo:
        """Load the model if it is local, and detect its capabilities. Later calls are cheap."""

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        """Return the model's reply. `on_text` is called with the answer's text as it streams."""

    async def aclose(self) -> None: ...
