"""The base class of the providers, and the accumulator that they fill from a stream."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from mapae.config.models import ModelConfig
from mapae.messages import Message
from mapae.models.base import Request, Rewrite, ToolStyle
from mapae.models.prompting import render_messages
from mapae.values import Json, JsonObject


def estimate_tokens(size: int) -> int:
    """From a size in UTF-8 bytes, which follows tokens far better than characters do in Korean."""
    return -(-size // 4)


@dataclass
class PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


@dataclass
class StreamAccumulator:
    on_text: Callable[[str], None] = lambda _: None
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[PartialCall] = field(default_factory=list)
    open_calls: dict[int | None, PartialCall] = field(default_factory=dict)
    signed_blocks: list[JsonObject] = field(default_factory=list)
    finished: bool = False
    cut_off: bool = False
    problem: str = ""
    """The server itself could not read the call that the model wrote."""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    _pieces: int = 0
    _size: int = 0

    def add(self, to: list[str], piece: str | None) -> None:
        if piece:
            to.append(piece)
            self._pieces += 1
            self._size += len(piece.encode(errors="replace"))
            if to is self.text:
                self.on_text(piece)

    def open_call(self, index: int | None, id: str = "", name: str = "") -> PartialCall:
        call = self.open_calls[index] = PartialCall(id, name)
        self.calls.append(call)
        return call

    @property
    def written(self) -> int:
        """Tokens so far. Servers count them only at the end, and a piece is at least one."""
        return max(self._pieces, estimate_tokens(self._size))


@dataclass
class ServerCapabilities:
    """What is known of the server behind a model."""

    kind: str = "openai"
    """`vllm`, `sglang`, `llama.cpp`, `ollama`, `anthropic`, or `openai` for any other."""
    context: int | None = None
    style: ToolStyle = "native"
    models: list[str] = field(default_factory=list)
    thinks: bool = False
    refuses_tools: bool = False
    rewrites: tuple[Rewrite, ...] = ()
    """What its template needs in the `native` style."""
    hermes: bool = False
    """Its template writes a call as JSON inside `<tool_call>` tags."""
    constrains: bool = False
    takes_grammars: bool = False
    tag_tokens: tuple[int, ...] = ()
    """The ids of `<tool_call>` and `</tool_call>`, where each is one token."""


class ModelHTTPError(Exception):
    """One request failed. A status of 0 means that the connection did."""

    def __init__(self, status: int, body: Json, retry_after: str = "") -> None:
        error = body.get("error") or body if isinstance(body, dict) else body
        if isinstance(error, dict):
            error = error.get("message") or error.get("detail") or error
        self.status = status
        self.text = " ".join(str(error)[:1000].split())
        self.retry_after = retry_after

    @classmethod
    def in_stream(cls, event: JsonObject) -> "ModelHTTPError":
        code = event["error"].get("code") if isinstance(event["error"], dict) else None
        return cls(code if isinstance(code, int) else 500, event)

    @property
    def passing(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


class Provider(ABC):
    def __init__(self, config: ModelConfig, server: ServerCapabilities) -> None:
        self.config = config
        self.server = server

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def body(self, request: Request, max_tokens: int | None) -> bytes: ...

    @abstractmethod
    def take(self, event: JsonObject, draft: StreamAccumulator) -> None:
        """Add one event of the stream, or a whole unstreamed reply, to the draft."""

    def rewrites(self, request: Request) -> tuple[Rewrite, ...]:
        return self.server.rewrites if self.server.style == "native" else ("calls_as_text",)

    def seen(self, request: Request) -> list[Message]:
        return render_messages(
            request.messages, request.tools, self.server.style, self.rewrites(request)
        )

    def without(self, fault: ModelHTTPError, request: Request) -> Request | None:
        """The request less whatever this server has just refused, if it can do without."""
        return None


def encode(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def build_body(fields: JsonObject, **lists: list[bytes]) -> bytes:
    """A JSON object of the fields that are set, and of lists whose items are encoded already."""
    parts = [encode({key: value for key, value in fields.items() if value is not None})[:-1]]
    for key, items in lists.items():
        if items:
            parts += [f', "{key}": ['.encode(), b", ".join(items), b"]"]
    return b"".join([*parts, b"}"])
