"""The base class of the providers, and the accumulator that they fill from a stream."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from mapae.config.models import ModelConfig
from mapae.messages import Message
from mapae.models.base import Request, Rewrite, ToolStyle
from mapae.models.prompting import render_messages
from mapae.models.retry import ModelHTTPError
from mapae.models.transport import ModelTransport
from mapae.values import Json, JsonObject


def estimate_tokens(size: int) -> int:
    """Estimate tokens from a size in UTF-8 bytes. For Korean, bytes work better than characters."""
    return -(-size // 4)


@dataclass
class PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


@dataclass
class StreamAccumulator:
    """Collects the chunks of a streamed reply, before any of it is parsed."""

    on_text: Callable[[str], None] = lambda _: None
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[PartialCall] = field(default_factory=list)
    open_calls: dict[int | None, PartialCall] = field(default_factory=dict)
    signed_blocks: list[JsonObject] = field(default_factory=list)
    blocks: dict[int, JsonObject] = field(default_factory=dict)
    """Anthropic's content blocks by index, with each text as a list of chunks."""
    token_ids: list[int] = field(default_factory=list)
    """The tokens that the model wrote, if the server reports them."""
    finished: bool = False
    cut_off: bool = False
    problem: str = ""
    """Set if the server itself failed to parse the model's tool call."""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    server_calls: list[PartialCall] | None = None
    """The calls that the server parsed, if they were replaced by the text that the model wrote."""
    _chunks: int = 0
    _bytes: int = 0

    def add(self, target: list[str], chunk: str | None) -> None:
        """Append a chunk to `text`, `reasoning` or a call's `arguments`, and count it."""
        if chunk:
            target.append(chunk)
            self._chunks += 1
            self._bytes += len(chunk.encode(errors="replace"))
            if target is self.text:
                self.on_text(chunk)

    def open_call(self, index: int | None, id: str = "", name: str = "") -> PartialCall:
        call = self.open_calls[index] = PartialCall(id, name)
        self.calls.append(call)
        return call

    @property
    def estimated_tokens(self) -> int:
        """The output tokens so far. Servers report a count only at the end of the stream."""
        return max(self._chunks, len(self.token_ids), estimate_tokens(self._bytes))


@dataclass
class ServerCapabilities:
    """What has been detected about the server behind a model."""

    kind: str = "openai"
    """`vllm`, `sglang`, `llama.cpp`, `ollama`, `anthropic`, or `openai` for any other."""
    context: int | None = None
    style: ToolStyle = "native"
    models: list[str] = field(default_factory=list)
    supports_thinking: bool | None = None
    """Whether the model can reason before it replies, or None if that is not known."""
    thinking_types: tuple[str, ...] = ("adaptive", "enabled", "disabled", "between_tools")
    """The values of Anthropic's `thinking.type` that the model is not known to reject."""
    refuses_tools: bool = False
    rewrites: tuple[Rewrite, ...] = ()
    """The rewrites that its chat template needs in the `native` style."""
    uses_hermes: bool = False
    """Whether its template writes a call as JSON inside `<tool_call>` tags."""
    constrains: bool = False
    """Whether it enforces a JSON Schema on the reply."""
    supports_grammars: bool = False
    tag_tokens: tuple[int, ...] = ()
    """The ids of `<tool_call>` and `</tool_call>`, where each is one token."""


class Provider(ABC):
    """Encodes requests and decodes replies for one model API."""

    def __init__(self, config: ModelConfig, server: ServerCapabilities) -> None:
        self.config = config
        self.server = server

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def body(self, request: Request, max_tokens: int | None) -> bytes: ...

    @abstractmethod
    def add_event(self, event: JsonObject, stream: StreamAccumulator) -> None:
        """Add one event of the stream, or a whole unstreamed reply, to the accumulator."""

    def rewrites(self, request: Request) -> tuple[Rewrite, ...]:
        """Return the changes to the history that this request needs."""
        return self.server.rewrites if self.server.style == "native" else ("calls_as_text",)

    def messages(self, request: Request) -> list[Message]:
        """Return the request's messages as the model receives them."""
        return render_messages(
            request.messages, request.tools, self.server.style, self.rewrites(request)
        )

    def simplify(self, request: Request, error: ModelHTTPError) -> Request | None:
        """Return the request without the optional feature that `error` rejects, or None."""
        return None

    async def restore(
        self, request: Request, stream: StreamAccumulator, transport: ModelTransport
    ) -> None:
        """Undo, in a finished stream, what the API changed in or dropped from the reply."""
        return

    def second_attempt(
        self, request: Request, stream: StreamAccumulator, message: Message
    ) -> "Provider | None":
        """If the server seems to have lost part of this reply, return a provider that avoids it."""
        return None

    def template_options(self) -> JsonObject | None:
        """Return the `chat_template_kwargs` that switch thinking on or off, if any are needed."""
        # Qwen3's reasoning parser takes a whole reply for reasoning, unless thinking is off.
        thinking = False if self.server.supports_thinking is False else self.config.thinking
        return None if thinking is None else {"enable_thinking": thinking}

    def build_body(self, fields: JsonObject, **lists: list[bytes]) -> bytes:
        """Encode a request, with the config's `extra_body`."""
        return build_body(_merge(fields, self.config.extra_body), **lists)


def _merge(fields: JsonObject, extra: JsonObject) -> JsonObject:
    return fields | {
        key: _merge(fields[key], value)
        if isinstance(value, dict) and isinstance(fields.get(key), dict)
        else value
        for key, value in extra.items()
    }


def encode(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def build_body(fields: JsonObject, **lists: list[bytes]) -> bytes:
    """Encode a JSON object from the fields that are not None and from lists of encoded items."""
    parts = [encode({key: value for key, value in fields.items() if value is not None})[:-1]]
    for key, items in lists.items():
        if items:
            parts += [f', "{key}": ['.encode(), b", ".join(items), b"]"]
    return b"".join([*parts, b"}"])
