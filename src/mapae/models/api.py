"""What the model APIs have in common. A subclass knows one wire format."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from mapae.config.models import ModelConfig
from mapae.messages import Message
from mapae.models.base import Request, Rewrite, ToolStyle
from mapae.models.draft import Draft
from mapae.models.prompting import as_seen
from mapae.values import Json, JsonObject


@dataclass
class Server:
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


class Fault(Exception):
    """One request failed. A status of 0 means that the connection did."""

    def __init__(self, status: int, body: Json, retry_after: str = "") -> None:
        error = body.get("error") or body if isinstance(body, dict) else body
        if isinstance(error, dict):
            error = error.get("message") or error.get("detail") or error
        self.status = status
        self.text = " ".join(str(error)[:1000].split())
        self.retry_after = retry_after

    @classmethod
    def in_stream(cls, event: JsonObject) -> "Fault":
        code = event["error"].get("code") if isinstance(event["error"], dict) else None
        return cls(code if isinstance(code, int) else 500, event)

    @property
    def passing(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


class Api(ABC):
    def __init__(self, config: ModelConfig, server: Server) -> None:
        self.config = config
        self.server = server

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def body(self, request: Request, max_tokens: int | None) -> bytes: ...

    @abstractmethod
    def take(self, event: JsonObject, draft: Draft) -> None:
        """Add one event of the stream, or a whole unstreamed reply, to the draft."""

    def rewrites(self, request: Request) -> tuple[Rewrite, ...]:
        return self.server.rewrites if self.server.style == "native" else ("calls_as_text",)

    def seen(self, request: Request) -> list[Message]:
        return as_seen(request.messages, request.tools, self.server.style, self.rewrites(request))

    def without(self, fault: Fault, request: Request) -> Request | None:
        """The request less whatever this server has just refused, if it can do without."""
        return None


def encode(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def assemble(fields: JsonObject, **lists: list[bytes]) -> bytes:
    """A JSON object of the fields that are set, and of lists whose items are encoded already."""
    parts = [encode({key: value for key, value in fields.items() if value is not None})[:-1]]
    for key, items in lists.items():
        if items:
            parts += [f', "{key}": ['.encode(), b", ".join(items), b"]"]
    return b"".join([*parts, b"}"])
