"""The whole contract between Mapae and a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from mapae.errors import MapaeError
from mapae.messages import Message, ToolSpec, Usage
from mapae.values import JsonObject

ToolStyle = Literal["native", "prompted"]
"""Whether tools go in the API's own field or are described in the system prompt."""

Rewrite = Literal[
    "calls_as_text", "bare_results", "one_call_per_turn", "short_ids", "reply_after_results"
]
"""A change to the history that the model's chat template needs.

`calls_as_text` writes results as text too, unless `bare_results` leaves those to the template.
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
    """What the run can still afford. The client hangs up on a reply that goes past it."""
    choices: Sequence[ToolSpec] = ()
    """Constrain the reply to one call that fits one of these. The prompt stays as it is."""


@dataclass(frozen=True)
class Reply:
    message: Message
    """Its calls have distinct ids, and its content holds neither markup nor reasoning."""
    usage: Usage
    model: str
    cut_off: bool = False
    style: ToolStyle = "native"
    repairs: tuple[str, ...] = ()
    """Fixed names of what was mended, such as `hermes` or `types`. Never the model's text."""
    rewrites: tuple[Rewrite, ...] = ()


@dataclass(frozen=True)
class ModelInfo:
    context: int | None = None
    name: str = ""
    constrains: bool = False
    """Its server is known to hold a reply to `Request.choices`."""


class Model(Protocol):
    async def prepare(self) -> ModelInfo:
        """Download, load and ask the server what it can do. Cheap after the first time."""

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        """One reply. `on_text` gets the answer's text as it arrives."""

    async def aclose(self) -> None: ...
